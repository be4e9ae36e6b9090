"""Reads ONNX models. A float model gives a float graph, and a QDQ model an integer one."""

from litenpu.importers.onnx import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    logic,
    movement,
    normalisation,
    products,
    qdq,
    recurrent,
    reductions,
    resize,
    shapes,
    windows,
)
from litenpu.importers.onnx.reader import read_onnx

__all__ = ["read_onnx"]
