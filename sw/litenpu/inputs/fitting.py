"""Checks arrays against a model's inputs. Only changes that cannot alter the meaning are made."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenpu.errors import InputError
from litenpu.graph import Tensor


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def fit(values: ArrayLike, tensor: Tensor) -> NDArray[Any]:
    """`values` in the tensor's shape, as its own integer type or as float32."""
    array = np.asarray(values)
    if squeezed(array.shape) != squeezed(tensor.shape):
        is_batch = squeezed(array.shape[1:]) == squeezed(tensor.shape)
        remedy = "give one sample for each inference" if is_batch else "give an array of that shape"
        raise InputError(
            f"The array has shape {array.shape}, but input {tensor.name!r} has {tensor.shape}; {remedy}."
        )
    if array.dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            array = array.astype(np.float32)
        if not np.isfinite(array).all():
            raise InputError(f"The array for input {tensor.name!r} holds NaN or infinity; give numbers only.")
    elif np.can_cast(array.dtype, tensor.dtype, "equiv"):
        array = array.astype(tensor.dtype)
    else:
        accepted = "float32" if tensor.dtype.kind == "f" else f"{tensor.dtype}, or real values as float32"
        raise InputError(f"The array is {array.dtype.name}; for input {tensor.name!r} give {accepted}.")
    return np.ascontiguousarray(array).reshape(tensor.shape)


def fit_all(arrays: Sequence[ArrayLike], tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
    if len(arrays) != len(tensors):
        raise InputError(f"The model has {len(tensors)} inputs, not {len(arrays)}; give one array for each.")
    return [fit(array, tensor) for array, tensor in zip(arrays, tensors, strict=True)]


def in_order(arrays: Mapping[str, NDArray[Any]], tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
    """One array for each input, found by the input's name or by its number."""
    if len(arrays) == len(tensors) == 1:
        return list(arrays.values())
    names = [tensor.name for tensor in tensors]
    spellings = (
        names,
        [re.sub(r"^serving_default_|:0$", "", name) for name in names],
        [f"input_{index}" for index in range(len(names))],
        [f"arr_{index}" for index in range(len(names))],
    )
    for keys in spellings:
        if sorted(keys) == sorted(arrays):
            return [arrays[key] for key in keys]
    raise InputError(
        f"The model's inputs are {names}; give a .npz with one array for each, "
        "under these names or as input_0, input_1 and so on."
    )
