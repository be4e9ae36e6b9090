"""Readers that turn a model file into a `Graph`."""

from litenpu.importers.tflite import read_tflite

__all__ = ["read_tflite"]
