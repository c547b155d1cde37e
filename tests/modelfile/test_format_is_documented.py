import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_manual_names_every_record():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "embedkit").rglob("*.py"))
    records = set(re.findall(r'@storable\("(\w+)"\)', source))
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "model-file.md").read_text(encoding="utf-8")))
    assert "reference_map" in records
    assert records - documented == set()
