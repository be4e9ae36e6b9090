"""Reads `.npy`, `.npz` and IDX files. Nothing is ever unpickled."""

import gzip
import io
import math
import struct
import warnings
import zipfile
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.errors import InputError
from litenpu.files import MAX_DATA_BYTES

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP = b"\x1f\x8b"


def is_numpy(data: bytes) -> bool:
    return data.startswith((b"\x93NUMPY", b"PK"))


def read_arrays(data: bytes) -> dict[str, NDArray[Any]]:
    """The arrays of a file by name. The one array of a `.npy` or IDX file is named `arr_0`."""
    if is_numpy(data):
        return _read_numpy(data)
    if data.startswith((_GZIP, b"\0\0")):
        return {"arr_0": _read_idx(data)}
    raise InputError("This is not a .npy, .npz or IDX file; save the data with numpy.save.")


def _read_numpy(data: bytes) -> dict[str, NDArray[Any]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = np.load(io.BytesIO(data), allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                arrays = {"arr_0": loaded}
            else:
                _check_size(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()))
                arrays = {name: np.asarray(array) for name, array in loaded.items()}
    except InputError:
        raise
    except Exception:  # numpy parses the header as Python, and lets errors of a dozen kinds through.
        raise InputError(
            "This NumPy file is damaged or holds pickled objects; save an array of numbers with numpy.save."
        ) from None
    for array in arrays.values():
        if array.dtype.kind not in "biuf":
            raise InputError(f"The array holds {array.dtype}; save integers or floats.")
    return arrays


def _read_idx(data: bytes) -> NDArray[Any]:
    """IDX is two zero bytes, a type, a rank, the sizes and the elements, all big-endian."""
    file = gzip.open(io.BytesIO(data)) if data.startswith(_GZIP) else io.BytesIO(data)  # noqa: SIM115
    try:
        zero, code, rank = struct.unpack(">HBB", file.read(4))
        if zero or code not in _IDX_TYPES:
            raise ValueError
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        dtype = np.dtype(_IDX_TYPES[code])
        size = math.prod(shape) * dtype.itemsize
        _check_size(size)
        return np.frombuffer(file.read(size + 1), dtype).reshape(shape)
    except (struct.error, ValueError, EOFError, OSError, zlib.error):
        raise InputError("This is not a whole IDX file; copy or download it again.") from None


def _check_size(size: int) -> None:
    if size > MAX_DATA_BYTES:
        raise InputError(f"The data unpacks to more than {MAX_DATA_BYTES >> 20} MiB; give a smaller part.")
