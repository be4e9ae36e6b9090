"""Reads ONNX models. A float model gives a float graph, and a QDQ model an integer one."""

from litenpu.importers.onnx import arithmetic, movement, qdq, reductions, shapes, windows  # noqa: F401
from litenpu.importers.onnx.reader import read_onnx

__all__ = ["read_onnx"]
