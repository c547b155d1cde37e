# Each target sets up what it needs in .venv, at the tested versions of constraints.txt.
PYTHON ?= python3
VENV := .venv
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := $(VENV)/$(SCRIPTS)
LOWEST := build/lowest

.PHONY: demo test lint docs lowest peers constraints

demo: $(VENV)/installed-plot
	$(BIN)/embedkit demo

test: lint
	$(BIN)/python -m pytest -n 2

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site, in build/site.
docs: $(VENV)/installed-docs
	$(BIN)/zensical build --strict

# The tests again, on the oldest version of each dependency that pyproject.toml allows.
lowest: $(VENV)/installed-dev
	$(BIN)/uv venv --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --python $(LOWEST) --resolution lowest-direct -r pyproject.toml --extra dev -e .
	$(LOWEST)/$(SCRIPTS)/python -m pytest -n 2

# The libraries that experiments/ compares with. parampacmap runs well on newer versions than it pins.
peers: $(VENV)/installed-peers
	$(BIN)/python -m pip install --no-deps --ignore-requires-python -c constraints.txt parampacmap

# Record what is installed as the tested versions, without local labels such as torch's "+cpu".
constraints:
	{ echo "# The tested versions, written by \`make constraints\`."; \
	  $(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip | sed 's/+.*//'; } > constraints.txt

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install -c constraints.txt -e ".[$*]"
	touch $@
