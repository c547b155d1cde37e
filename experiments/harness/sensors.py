"""Sensor data with known faults, from the folder given as `--data`."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

TEP_ONSET = 160
# The columns behind five of the faults. Faults count from 1, and columns from 0.
TEP_CAUSES = {4: [50, 8], 6: [0, 43], 7: [44, 3], 11: [50, 8], 14: [50, 8, 20]}
SKAB_FITTED_ROWS = 400


def tep(data: Path) -> dict[str, np.ndarray]:
    """The Tennessee Eastman process (Downs and Vogel; runs by Braatz's group): train, normal, 21 faults."""
    with np.load(data / "tep.npz") as stored:
        return dict(stored)


def skab(data: Path) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """SKAB's pump rig (Katser and Kozitsin): the healthy run, and 34 runs each with a mask of its fault."""
    with zipfile.ZipFile(data / "skab.zip") as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".csv"))
        tables = [pd.read_csv(archive.open(name), sep=";") for name in names]
    runs = [(table.iloc[:, 1:9].to_numpy(float), table.get("anomaly")) for table in tables]
    healthy = next(X for X, labels in runs if labels is None)
    return healthy, [(X, labels.to_numpy() > 0) for X, labels in runs if labels is not None]
