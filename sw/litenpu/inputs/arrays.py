"""Reads `.npy`, `.npz`, IDX and raw files. Nothing is ever unpickled."""

import gzip
import io
import math
import struct
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.errors import InputError
from litenpu.files import MAX_DATA_BYTES
from litenpu.graph import Tensor

RAW_SUFFIXES = (".bin", ".raw")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP = b"\x1f\x8b"
_NPY = b"\x93NUMPY"
_ZIP = (b"PK\3\4", b"PK\5\6")


def is_numpy(data: bytes) -> bool:
    return data.startswith((_NPY, *_ZIP))


def holds_arrays(data: bytes) -> bool:
    """Whether it starts as a file that `read_arrays` reads."""
    return is_numpy(data) or data.startswith((_GZIP, *(bytes([0, 0, code]) for code in _IDX_TYPES)))


def read_arrays(data: bytes) -> dict[str, NDArray[Any]]:
    """The arrays of a file by name. The one array of a `.npy` or IDX file is named `arr_0`."""
    if not holds_arrays(data):
        raise InputError("This is not a .npy, .npz, IDX or .bin file; save the data with numpy.save.")
    return _read_numpy(data) if is_numpy(data) else {"arr_0": _read_idx(data)}


def read_raw(path: Path, data: bytes, tensors: Sequence[Tensor]) -> NDArray[Any] | None:
    """The samples in a file of bare values, along a new first axis. None if it is another kind of file."""
    tensor = tensors[0]
    fits = len(tensors) == 1 and data and len(data) % tensor.nbytes == 0
    # Bare values can start like anything, so their size outweighs a short signature.
    if path.suffix.lower() not in RAW_SUFFIXES or data.startswith(_NPY) or (holds_arrays(data) and not fits):
        return None
    if len(tensors) != 1:
        raise InputError(f"The model has {len(tensors)} inputs; give a .npz with all of them.")
    if not fits:
        raise wrong_size(data, tensor)
    return np.frombuffer(data, tensor.dtype.newbyteorder("<")).reshape(-1, *tensor.shape)


def wrong_size(data: bytes, tensor: Tensor) -> InputError:
    return InputError(
        f"The file has {len(data):,} bytes, but input {tensor.name!r} takes {tensor.nbytes:,}, as "
        f"{tensor.dtype} of shape {tensor.shape}; give just those, or a .npy file for another type."
    )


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
