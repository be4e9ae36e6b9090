"""Turns a float graph into an integer one, with ranges from samples or from the model's own annotations."""

from litenpu.quantiser.annotations import quantise_annotated
from litenpu.quantiser.calibration import calibrate, check_operators, sketch
from litenpu.quantiser.report import LayerError

__all__ = ["LayerError", "calibrate", "check_operators", "quantise_annotated", "sketch"]
