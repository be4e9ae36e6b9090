"""Many samples: the rows of a `.npy`, `.npz`, IDX or raw file, or the files of a folder."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.errors import InputError
from litenpu.files import MAX_DATA_BYTES, about, read_file
from litenpu.inputs.arrays import RAW_SUFFIXES, read_arrays
from litenpu.inputs.fitting import in_order, squeezed
from litenpu.inputs.folders import scan
from litenpu.inputs.pictures import is_picture
from litenpu.inputs.reader import Reader, Sample
from litenpu.inputs.sound import SOUND_SUFFIXES


@dataclass(frozen=True)
class Dataset:
    """Samples that are read when they are asked for. If each is a file of its own, `files` has them."""

    count: int
    sample: Callable[[int], Sample]
    name: Callable[[int], str]
    files: Sequence[Path] = ()

    def __iter__(self) -> Iterator[Sample]:
        return map(self.sample, range(self.count))


def open_dataset(path: Path, reader: Reader, ignore: Collection[Path] = ()) -> Dataset:
    """The samples in a file, or in a folder and the folders below it, apart from the files in `ignore`."""
    if path.is_dir():
        return of_files(scan(path, ignore, sounds=bool(reader.features)).samples(), reader)
    if path.suffix.lower() in SOUND_SUFFIXES or (
        path.suffix.lower() not in RAW_SUFFIXES and is_picture(path)
    ):
        return of_files([path], reader)
    data = read_file(path, MAX_DATA_BYTES)
    with about(path):
        raw = reader.raw_rows(path, data)
        rows = of_rows(in_order(read_arrays(data), reader.tensors) if raw is None else [raw], reader)

    def sample(index: int) -> Sample:
        with about(path):
            return rows.sample(index)

    return Dataset(rows.count, sample, rows.name)


def open_steps(path: Path, reader: Reader) -> Dataset:
    """As `open_dataset`, but each step that a model with state takes through a file is a sample."""
    dataset = open_dataset(path, reader)
    if not (dataset.files and reader.has_state):
        return dataset
    read = lru_cache(maxsize=1)(reader.open)
    places = [(file, step) for file in dataset.files for step in range(len(read(file).steps))]

    def sample(index: int) -> Sample:
        file, step = places[index]
        return read(file).steps[step]

    return Dataset(len(places), sample, lambda index: str(places[index][0]))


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


def of_files(files: Sequence[Path], reader: Reader) -> Dataset:
    return Dataset(
        len(files), lambda index: reader.read(files[index]), lambda index: str(files[index]), files
    )
