"""Notices real values that do not suit the range of a quantised input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.image import Port

SATURATED = 0.1
"""The share of values outside the range from which a warning is given."""
HARDLY_USED = 0.1
"""The share of the range below which a warning is given."""
FEWEST_VALUES = 16


def range_warning(array: NDArray[Any], port: Port) -> str | None:
    """What is wrong with the range of `array`, if anything."""
    if array.dtype.kind != "f" or port.quantisation is None:
        return None
    limits = np.iinfo(port.dtype)
    low, high = map(float, port.dequantise(np.array([limits.min, limits.max])))
    margin = (high - low) / 100
    outside = np.mean((array < low - margin) | (array > high + margin))
    least, most = float(array.min()), float(array.max())
    if outside > SATURATED:
        fault = f"{outside:.0%} of them saturate"
    elif array.size >= FEWEST_VALUES and most - least < HARDLY_USED * (high - low):
        fault = "its range is hardly used"
    else:
        return None
    name = (port.outer or port).name
    return (
        f"The values span {least:.4g}..{most:.4g} and input {name!r} spans {low:.4g}..{high:.4g}, "
        f"so {fault}; scale them as in training (for pictures, with --mean and --std)."
    )
