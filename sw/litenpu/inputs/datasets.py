"""Many samples: the rows of a `.npy`, `.npz` or IDX file, or the files of a folder. And their labels."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.errors import InputError
from litenpu.files import MAX_DATA_BYTES, about, read_file
from litenpu.inputs.arrays import read_arrays
from litenpu.inputs.fitting import in_order, squeezed
from litenpu.inputs.pictures import SUFFIXES
from litenpu.inputs.reader import Reader, Sample


@dataclass(frozen=True)
class Dataset:
    """Samples that are read when they are asked for."""

    count: int
    sample: Callable[[int], Sample]
    name: Callable[[int], str]

    def __iter__(self) -> Iterator[Sample]:
        return map(self.sample, range(self.count))


def open_dataset(path: Path, reader: Reader) -> Dataset:
    """The samples in a file, or in a folder and the folders below it."""
    if path.is_dir():
        return _of_files(_files_below(path), reader)
    if path.suffix.lower() in SUFFIXES:
        return _of_files([path], reader)
    data = read_file(path, MAX_DATA_BYTES)
    with about(path):
        rows = of_rows(in_order(read_arrays(data), reader.tensors), reader)

    def sample(index: int) -> Sample:
        with about(path):
            return rows.sample(index)

    return Dataset(rows.count, sample, rows.name)


def of_rows(arrays: Sequence[NDArray[Any]], reader: Reader) -> Dataset:
    """The samples along the first axis of one array for each input."""
    if len(arrays) != len(reader.tensors):
        raise InputError(f"The model has {len(reader.tensors)} inputs; give one array of samples for each.")
    stacks = [
        array[np.newaxis] if squeezed(array.shape) == squeezed(tensor.shape) else np.atleast_1d(array)
        for array, tensor in zip(arrays, reader.tensors, strict=True)
    ]
    counts = sorted({len(stack) for stack in stacks})
    if len(counts) > 1:
        raise InputError(f"The arrays hold {counts} samples; give as many for every input.")
    if counts == [0]:
        raise InputError("The array holds no samples; give at least one.")
    return Dataset(
        counts[0],
        lambda index: reader.convert([stack[index] for stack in stacks], pad_digits=True),
        lambda index: f"sample {index}",
    )


def open_classes(folder: Path, reader: Reader, names: Sequence[str]) -> tuple[Dataset, list[int]]:
    """The samples and labels of one folder a class. Classes take turns, so any first part is balanced.

    A folder's class is its place in `names`, or else its own number, or else its place in sorted order.
    """
    folders = [path for path in sorted(folder.iterdir()) if path.is_dir() and _is_visible(path.name)]
    if not folders:
        raise InputError(f"{folder} has no folders; put each class in its own folder, or pass --labels.")
    if all(path.name in names for path in folders):
        classes = [names.index(path.name) for path in folders]
    elif all(path.name.isdecimal() for path in folders):
        classes = [int(path.name) for path in folders]
    elif names:
        unknown = next(path for path in folders if path.name not in names)
        raise InputError(f"{unknown} is not one of the class names; rename it, or leave out --names.")
    else:
        classes = list(range(len(folders)))
    columns = [
        [(file, label) for file in _files_below(path)] for path, label in zip(folders, classes, strict=True)
    ]
    pairs = [pair for row in itertools.zip_longest(*columns) for pair in row if pair]
    return _of_files([file for file, _ in pairs], reader), [label for _, label in pairs]


def read_labels(path: Path) -> list[int]:
    """Class numbers from a `.npy` or IDX file that holds them, or holds one-hot rows."""
    data = read_file(path, MAX_DATA_BYTES)
    with about(path):
        arrays = [np.atleast_1d(array.squeeze()) for array in read_arrays(data).values()]
        labels = arrays[0] if len(arrays) == 1 else np.empty((0, 0, 0))
        if labels.ndim == 2 and labels.size and ((labels != 0).sum(axis=1) == 1).all():
            labels = labels.argmax(axis=1)
        if labels.ndim != 1 or not (np.isfinite(labels).all() and ((labels >= 0) & (labels % 1 == 0)).all()):
            raise InputError("These are not labels; give one class number or one-hot row for each sample.")
    return [int(label) for label in labels]


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _files_below(folder: Path) -> list[Path]:
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in (*SUFFIXES, ".npy", ".npz")
        and all(map(_is_visible, path.relative_to(folder).parts))
        and path.is_file()
    ]
    if not files:
        raise InputError(f"{folder} holds no pictures or .npy files; give a folder that does.")
    return files


def _of_files(files: Sequence[Path], reader: Reader) -> Dataset:
    return Dataset(len(files), lambda index: reader.read(files[index]), lambda index: str(files[index]))
