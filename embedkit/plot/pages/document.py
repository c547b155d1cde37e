"""The HTML document around any page: its style, Plotly, and the scripts that all pages share."""

from html import escape
from pathlib import Path
from string import Template

from plotly.offline import get_plotlyjs

_ASSETS = Path(__file__).with_name("assets")


def document(title: str, body: str, script: str, *, live: bool = False) -> str:
    """A whole page that runs `script` after the shared ones. Only a `live` one may call its own server."""
    return Template(_ASSETS.joinpath("page.html").read_text(encoding="utf-8")).substitute(
        title=escape(title),
        connections="'self'" if live else "'none'",
        style=_ASSETS.joinpath("page.css").read_text(encoding="utf-8"),
        body=body,
        library=get_plotlyjs(),
        script=f"{scripts('shared')}\n{script}",
    )


def scripts(folder: str) -> str:
    """The scripts in a folder of assets, as parts of one module. Only main.js, the last, starts anything."""
    paths = sorted((_ASSETS / folder).rglob("*.js"), key=lambda path: (path.name == "main.js", path))
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def tag(name: str, text: object) -> str:
    """An element that holds users' text; nothing if there is none."""
    return f"<{name}>{escape(str(text))}</{name}>" if text else ""
