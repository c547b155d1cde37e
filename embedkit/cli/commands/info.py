from typing import Any

from embedkit.cli.console import printable
from embedkit.cli.options import SavedModel

_KINDS = {
    "TSNE": "a standard map, for `place` and `stream`",
    "FrozenMap": "an adopted map, for `place` and `stream`",
    "ParametricTSNE": "a network, for `stream` and `place`",
    "DynamicTSNE": "a map over time, for `track --resume`",
}


def info(model: SavedModel) -> None:
    """Describe a model file: its kind, features, labels and settings."""
    from embedkit.core import modelfile

    manifest, arrays = modelfile.read(model)
    with modelfile.blaming(model):
        state = manifest["state"]
        facts = {
            "model": f"{manifest['estimator']}: {_KINDS[manifest['estimator']]}",
            "file": f"{model.stat().st_size / 1e6:,.2f} MB, format {manifest['version']}, "
            f"written by embedkit {manifest['written_by']}",
            **_contents(state, arrays),
            "settings": ", ".join(f"{name}={_shown(value)}" for name, value in manifest["settings"].items()),
        }
    for name, value in facts.items():
        print(printable(f"{name:<10}{value}"))


def _contents(state: dict[str, Any], arrays: dict[str, Any]) -> dict[str, str]:
    facts = {}
    if isinstance(stored := state.get("embedding_"), dict) and "name" in stored:
        shape = arrays[stored["name"]].shape
        facts["map"] = f"{arrays[stored['name']].size // shape[-1]:,} points in {shape[-1]} dimensions"
    if "n_frames_" in state:
        facts["frames"] = f"{state['n_frames_']:,}"
    if isinstance(state.get("kl_divergence_"), float):
        facts["KL"] = f"{state['kl_divergence_']:.4f}"
    if space := _find_space(state):
        names = space["columns"]["items"] if space["columns"] else ["taken in order"]
        facts["features"] = f"{space['n_features']:,}: {', '.join(names[:100])}{', ...' * (len(names) > 100)}"
    notes = state.get("annotations_", {})
    if notes.pop("preprocessing of cells", None):
        facts["cells"] = "new cells are preprocessed as the reference was"
    if labels := [name for name, value in notes.items() if isinstance(value, dict | list)]:
        facts["labels"] = ", ".join(labels)
    if columns := [f"{name}={value}" for name, value in notes.items() if isinstance(value, str)]:
        facts["notes"] = ", ".join(columns)
    return facts


def _find_space(node: Any) -> dict[str, Any] | None:
    """The first record of input columns, wherever the estimator keeps it."""
    if not isinstance(node, dict):
        return None
    if "n_features" in node and "columns" in node:
        return node
    return next(filter(None, map(_find_space, node.values())), None)


def _shown(value: Any) -> Any:
    if isinstance(value, dict) and "$" in value:
        return value.get("items", f"<{value['$']}>")
    return value
