"""An editable install hides files that a wheel lacks."""

import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def test_the_wheel_is_whole_and_draws_a_page_outside_the_checkout(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    installed = tmp_path / "installed"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(installed)

    def sources(root):
        files = (path for path in (root / "embedkit").rglob("[!.]*") if path.is_file())
        return {path.relative_to(root) for path in files if "__pycache__" not in path.parts}

    assert sources(installed) == sources(ROOT)
    [entry_points] = installed.glob("*.dist-info/entry_points.txt")
    assert "embedkit = embedkit.cli:main" in entry_points.read_text()

    (installed / "map.csv").write_text("tsne_1,tsne_2\n0.5,1\n2,0.5\n")
    script = "import embedkit.cli; print(embedkit.__file__); embedkit.cli.main()"
    command = [sys.executable, "-c", script, "plot", "map.csv", "-o", "map.html"]
    printed = subprocess.run(command, cwd=installed, capture_output=True, text=True, check=True).stdout
    assert Path(printed.strip()).samefile(installed / "embedkit" / "__init__.py")
    assert "class Panel" in (installed / "map.html").read_text(encoding="utf-8")
