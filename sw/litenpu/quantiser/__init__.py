"""Turns a float graph into an integer one, with ranges from samples or from the model's own annotations."""

from litenpu.quantiser.annotations import quantise_annotated
from litenpu.quantiser.calibration import calibrate, check_operators, sketch
from litenpu.quantiser.report import LayerError, Report
from litenpu.quantiser.samples import Progress, silently

__all__ = [
    "LayerError",
    "Progress",
    "Report",
    "calibrate",
    "check_operators",
    "quantise_annotated",
    "silently",
    "sketch",
]
