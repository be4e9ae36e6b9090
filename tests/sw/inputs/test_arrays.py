"""`.npy`, `.npz` and IDX files: every way of saving them, limits, and damage."""

import gzip
import io
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from litenpu import InputError
from litenpu.files import MAX_DATA_BYTES, MAX_MODEL_BYTES
from litenpu.graph import Tensor
from litenpu.inputs import arrays
from litenpu.inputs.datasets import open_dataset
from litenpu.inputs.labels import read_labels
from litenpu.inputs.pictures import Pixels
from litenpu.inputs.reader import Reader
from litenpu.models import read_model
from tests.sw.damage import damaged

VALUES = np.arange(24, dtype=np.int16).reshape(1, 2, 3, 4) * 300
READER = Reader([Tensor("x", VALUES.shape, VALUES.dtype)], Pixels())
ROWS = np.concatenate([VALUES, -VALUES])


def idx(array, code=0x0B):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.byteswap().tobytes()


def saved(save, *arguments, **options):
    file = io.BytesIO()
    save(file, *arguments, **options)
    return file.getvalue()


FILES = {
    "npy": saved(np.save, ROWS),
    "npz": saved(np.savez, ROWS),
    "compressed npz": saved(np.savez_compressed, anything=ROWS),
    "idx": idx(ROWS),
    "gzipped idx": gzip.compress(idx(ROWS), mtime=0),
}


@pytest.mark.parametrize(
    "array",
    [
        VALUES,
        VALUES[0],
        VALUES.astype(">i2"),
        np.asfortranarray(VALUES),
        np.asfortranarray(VALUES[0].astype(">f8")),
    ],
    ids=["clean", "no batch", "big-endian", "column-major", "all three"],
)
def test_one_sample(array, tmp_path):
    np.save(tmp_path / "x.npy", array)
    [found] = READER.read(tmp_path / "x.npy")
    assert found.dtype == (np.float32 if array.dtype.kind == "f" else np.int16)
    np.testing.assert_array_equal(found, VALUES)


@pytest.mark.parametrize("start", [b"", b"PK\3\4", b"\0\0\x08\1", b"BM"], ids=repr)
def test_raw_values(start, tmp_path):
    data = start + VALUES.tobytes()[len(start) :]
    (tmp_path / "x.bin").write_bytes(data)
    assert READER.read(tmp_path / "x.bin")[0].tobytes() == data
    (tmp_path / "many.BIN").write_bytes(data * 3)
    assert [sample[0].tobytes() for sample in open_dataset(tmp_path / "many.BIN", READER)] == [data] * 3


@pytest.mark.parametrize("size", [0, 47, 96])
def test_raw_values_of_another_size(size, tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes(size))
    with pytest.raises(InputError, match=f"has {size} bytes, but input 'x' takes 48, as int16"):
        READER.read(tmp_path / "x.bin")


def test_another_layout_is_not_guessed(tmp_path):
    np.save(tmp_path / "x.npy", VALUES.transpose(0, 3, 1, 2))
    with pytest.raises(InputError, match=r"x.npy: .*\(1, 4, 2, 3\).*\(1, 2, 3, 4\)"):
        READER.read(tmp_path / "x.npy")


@pytest.mark.parametrize("name", ["data", "data.bin"])
@pytest.mark.parametrize("kind", FILES)
def test_many_samples(kind, name, tmp_path):
    (tmp_path / name).write_bytes(FILES[kind])
    np.testing.assert_array_equal(list(open_dataset(tmp_path / name, READER)), [[VALUES], [-VALUES]])


@pytest.mark.parametrize(
    "data",
    [
        idx(np.array([2, 0], np.uint8), 0x08),
        saved(np.save, [[2.0], [0.0]]),
        saved(np.save, [[False, False, True], [True, False, False]]),
    ],
    ids=["idx", "column", "one-hot"],
)
def test_labels(data, tmp_path):
    (tmp_path / "labels").write_bytes(data)
    assert read_labels(tmp_path / "labels") == [2, 0]


class Touches:
    """Unpickling this makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_nothing_is_unpickled(save, tmp_path):
    (tmp_path / "x").write_bytes(saved(save, np.array([Touches(tmp_path / "touched")])))
    with pytest.raises(InputError, match="pickled"):
        READER.read(tmp_path / "x")
    assert not (tmp_path / "touched").exists()


def test_limits(tmp_path, monkeypatch):
    for read, limit in ((READER.read, MAX_DATA_BYTES), (read_model, MAX_MODEL_BYTES)):
        with (tmp_path / "sparse").open("wb") as file:
            file.truncate(limit + 1)
        with pytest.raises(InputError, match=f"limit of {limit >> 20} MiB"):
            read(tmp_path / "sparse")
    monkeypatch.setattr(arrays, "MAX_DATA_BYTES", ROWS.nbytes - 1)
    for kind in ("compressed npz", "gzipped idx"):
        with pytest.raises(InputError, match="unpacks to more"):
            arrays.read_arrays(FILES[kind])


@pytest.mark.parametrize("kind", FILES)
def test_damaged_arrays_are_read_or_refused(kind, tmp_path):
    path, refusals = tmp_path / "data", 0
    for data in damaged(FILES[kind], 150):
        path.write_bytes(data)
        with suppress(InputError):
            read_labels(path)
        try:
            assert all(sample[0].shape == VALUES.shape for sample in open_dataset(path, READER))
        except InputError:
            refusals += 1
    assert refusals > 30


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_damaged_pictures_are_read_or_refused(kind, tmp_path):
    reader, refusals = Reader([Tensor("x", (1, 4, 4, 3), np.dtype("float32"))], Pixels()), 0
    for data in damaged(saved(Image.radial_gradient("L").resize((9, 9)).save, kind), 60):
        (tmp_path / "picture").write_bytes(data)
        try:
            assert reader.read(tmp_path / "picture")[0].shape == (1, 4, 4, 3)
        except InputError:
            refusals += 1
    assert refusals > 10
