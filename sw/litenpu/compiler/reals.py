"""Between the numbers that a tensor stores and the real values that they mean, as TFLite converts them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.building.scales import quantise
from litenpu.graph import Tensor


def to_reals(tensor: Tensor, stored: NDArray[Any]) -> NDArray[Any]:
    """Integers without a quantisation, such as indices, stay as they are."""
    if tensor.dtype.kind == "f":
        return stored.astype(np.float32)
    if tensor.quantisation is None:
        return stored
    along = (-1, *[1] * (stored.ndim - 1 - tensor.quantisation.axis))
    scales, zero_points = (
        np.reshape(each, along if len(each) > 1 else ())
        for each in (tensor.quantisation.scales, tensor.quantisation.zero_points)
    )
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray((stored.astype(np.float64) - zero_points) * scales, np.float32)


def to_stored(tensor: Tensor, reals: NDArray[Any]) -> NDArray[Any]:
    is_quantised = tensor.dtype.kind in "iu" and tensor.quantisation is not None
    return np.asarray(quantise(np.nan_to_num(reals), tensor) if is_quantised else reals).astype(tensor.dtype)
