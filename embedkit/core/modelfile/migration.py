"""Format 1 as format 2. A record gives a default to each field that format 1 lacks."""

from typing import Any

_ENTRIES = {
    "space_": "preprocessing",
    "_n_features_out": "n_components",
    "atlas_": "reference",
    "_live": "update_state",
    "_unnamed_units": "n_unnamed_units",
    "fleet": "last_readings",
    "intake": "input_scaling",
    "summary": "training_summary",
    "design": "architecture",
}
_RECORDS = {
    "input_space": "preprocessing",
    "atlas": "reference_map",
    "dense_index": "dense_rows",
    "pairwise_index": "rows",
    "cell_search": "inverted_file",
    "cells": "partition",
    "novelty_scale": "ordinary_scores",
    "dynamic_live": "update_state",
    "dynamic_settings": "resolved_settings",
    "pace": "step_statistics",
    "guide": "step_projection",
    "network_intake": "input_scaling",
    "network_summary": "training_summary",
    "network_shift": "map_shift",
}
_FIELDS = {"update_state": {"pace": "statistics", "atlas": "reference"}}


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """A manifest of any released format with today's entries. Its `version` stays the file's."""
    if manifest["version"] > 1:
        return manifest
    state = _renamed(manifest["state"], _ENTRIES)
    if "last_readings" in state:
        names = "ids", "features", "points", "times"
        state["last_readings"] = dict(zip(names, state["last_readings"]["items"], strict=True))
    return manifest | {"state": _with_new_records(state)}


def _with_new_records(node: Any) -> Any:
    match node:
        case list():
            return [_with_new_records(item) for item in node]
        case {"$": "record", "type": "pairwise_index", "fields": {"metric": "precomputed"} as fields}:
            kept = {name: fields[name] for name in ("n_rows", "device", "unit")}
            return node | {"type": "precomputed_distances", "fields": kept}
        case {"$": "record", "type": old, "fields": fields}:
            kind = _RECORDS.get(old, old)
            return node | {"type": kind, "fields": _renamed(_with_new_records(fields), _FIELDS.get(kind, {}))}
        case dict():
            return {key: _with_new_records(item) for key, item in node.items()}
    return node


def _renamed(entries: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in entries.items()}
