"""The Python examples in the docs run as printed."""

import re
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize(
    ("page", "outputs"),
    [
        (
            "plots.md",
            "check.html descent.html digits.html digits.png fleet.html loss.pdf sweep.pdf trails.pdf",
        ),
        ("anndata.md", ""),
        ("batches.md", "batch.png"),
        ("api.md", ""),
        ("../README.md", ""),
        ("standard.md", ""),
        ("dynamic.md", "fleet.npz"),
        ("states.md", ""),
        ("novelty.md", ""),
        ("monitor.md", "alarms.npz"),
        ("large-data.md", "placed rows"),
    ],
)
def test_guide(page, outputs, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    text = (DOCS / page).read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {})
    plt.close("all")
    assert sorted(path.name for path in tmp_path.iterdir()) == outputs.split()
    assert all((DOCS / image).exists() for image in re.findall(r"\((images/.*?)\)", text))
