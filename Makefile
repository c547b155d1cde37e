# Each target sets up what it needs in .venv, at the tested versions of constraints.txt.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint peers constraints

demo: $(VENV)/installed-plot
	$(BIN)/embedkit demo

# Numba's disk cache misses edits to helpers in other files, so the tests start from an empty one.
test: export NUMBA_CACHE_DIR := $(CURDIR)/build/numba-cache
test: lint
	rm -rf "$(NUMBA_CACHE_DIR)"
	$(BIN)/python -m pytest -n 2

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The libraries that experiments/ compares with. parampacmap runs well on newer versions than it pins.
peers: $(VENV)/installed-peers
	$(BIN)/python -m pip install --no-deps --ignore-requires-python -c constraints.txt parampacmap

# Record what is installed as the tested versions, without local labels such as torch's "+cpu".
constraints:
	{ echo "# The tested versions, written by \`make constraints\`."; \
	  $(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip | sed 's/+.*//'; } > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e ".[$*]"
	touch $@
