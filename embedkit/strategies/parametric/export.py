"""ONNX export."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn

from embedkit.core.atomic import replacing
from embedkit.core.extras import require
from embedkit.core.modelfile import FilePath
from embedkit.novelty.detector import Detector
from embedkit.novelty.module import DetectorModule
from embedkit.strategies.parametric.model import Model

_LARGEST_OFFSET = 1e3  # in units of the data's spread; beyond it, float32 rounds the differences away


class _Exported(nn.Module):
    """Raw rows to their coordinates, score and novelty."""

    def __init__(self, model: Model, detector: Detector) -> None:
        super().__init__()
        self.mapping, self.judging = copy.deepcopy(model.as_module()).cpu(), DetectorModule(detector)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.mapping(rows), *self.judging(rows)


def write_onnx(model: Model, detector: Detector, path: FilePath, dtype: DTypeLike | None = None) -> None:
    require("onnxscript", extra="onnx")
    name = _input_type(model) if dtype is None else np.dtype(dtype).name
    if name not in ("float32", "float64"):
        raise ValueError(f"dtype must be float32 or float64; got {dtype!r}.")
    space, module = model.scaling.space, _Exported(model, detector).eval()
    example = torch.zeros((3, space.n_features), dtype=getattr(torch, name), device="cpu")
    with replacing(path) as scratch, _quiet_exporter():
        program = torch.onnx.export(
            module,
            (example,),
            input_names=["X"],
            output_names=["Y", "score", "novelty"],
            dynamic_shapes=({0: "rows"},),
            optimize=False,  # the optimiser takes constants close to 0 or 1 for exactly that
            verbose=False,
        )
        assert program is not None
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this computer's paths
        program.save(scratch, external_data=False)


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter warns about its own insides, and about torchvision being absent."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)


def _input_type(model: Model) -> str:
    frame = model.scaling.frame
    assert frame.factor is not None
    for space in (model.scaling.space, frame):
        if space.shift is not None and space.factor is not None:
            factor = space.factor * (1 if space is frame else np.median(frame.factor))
            if np.abs(space.shift * factor).max() > _LARGEST_OFFSET or not 1e-35 < np.median(factor) < 1e35:
                return "float64"
    return "float32"
