"""The steps and the constant weights that take the zero points and Winograd's term off a product of maps."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.plan import Run
from litenpu.formats.config import Config

MOST_DIGITS = 4

Lists = tuple[tuple[Run, ...], ...]


class Correction(NamedTuple):
    """All groups take the same `words`, for which the array adds `excess` to each sum."""

    runs: Lists
    words: bytes
    excess: int


def most_runs(steps: int, width: int, config: Config) -> int:
    """The segments of one group, for a pixel of so many steps of 8 bits."""
    return 2 * steps + (MOST_DIGITS + 1) * -(-width // config.rows)


@functools.lru_cache(maxsize=64)
def correction(
    depth: int, itemsize: int, offset: int, digits: range, channels: int, config: Config
) -> Correction:
    """`offset` times the sum of input 0's `depth` elements, less some digits of each output channel.

    Input 1 has the digits: the lowest byte of all `channels`, then the next, and so on.
    """
    rows, width, elements = config.rows, min(config.cols, channels), -(-config.rows // itemsize)
    words: dict[bytes, int] = {}
    runs, excess = [], 0

    def add(word: NDArray[np.int8], run: Run) -> None:
        nonlocal excess
        excess += int(word[0, 0:-1:2].astype(int) @ word[0, 1::2]) << 8 * run.shift
        runs.append(run._replace(weight=words.setdefault(word.tobytes(), len(words))))

    for start in range(0, depth, elements):
        for weight, shift in _as_weights(offset):
            word = np.zeros((config.cols, rows), np.int8)
            word[:, : (depth - start) * itemsize : itemsize] = weight
            for byte in range(itemsize):
                add(
                    word,
                    Run(0, start * itemsize + byte, 1, 0, shift=shift + byte, unsigned=byte < itemsize - 1),
                )
    for digit in digits:
        for weight, shift in _as_weights(-(256**digit)):
            for start in range(0, width, rows):
                word = np.eye(config.cols, rows, -start, np.int8) * np.int8(weight)
                add(word, Run(0, digit * channels + start, 1, 0, shift=shift, source=1))
    lists = tuple(
        tuple(run._replace(column=run.column + first * run.source) for run in runs)
        for first in (range(0, channels, width) if digits else [0])
    )
    return Correction(lists, b"".join(words), excess)


def _as_weights(factor: int) -> list[tuple[int, int]]:
    """Weights and bytes of shift that add up to a factor of up to 128 in size, or to -256**n."""
    shift = min(2, (abs(factor) >> 8).bit_length() + 7 >> 3)
    weight = factor >> 8 * shift
    return [(weight, shift)] * bool(weight) if -128 <= weight < 128 else [(weight // 2, shift)] * 2
