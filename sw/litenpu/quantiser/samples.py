"""Which samples do what: most set the ranges, and the others judge the result."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from litenpu.compiler.operators.ranges import Array
from litenpu.graph import Graph
from litenpu.inputs.datasets import Dataset

log = logging.getLogger(__name__)

T = TypeVar("T")

FEWEST_SAMPLES = 10
MOST_SAMPLES = 1000
HELD_OUT = 5
"""One sample in so many judges the result."""


class Progress(Protocol):
    """Goes through `items`, and may show how far it is."""

    def __call__(self, items: Sequence[T], description: str) -> Iterable[T]: ...


def silently(items: Sequence[T], description: str) -> Iterable[T]:
    return items


@dataclass(frozen=True)
class Samples:
    """Some samples of a data set. They are `consecutive` steps if the model has state."""

    dataset: Dataset
    indices: Sequence[int]
    consecutive: bool
    progress: Progress

    @classmethod
    def of(cls, dataset: Dataset, graph: Graph, progress: Progress) -> "Samples":
        samples = cls(dataset, range(dataset.count), bool(graph.states), progress).at_most(MOST_SAMPLES)
        log.info("Calibrating with %d of %d samples.", len(samples), dataset.count)
        return samples

    def __len__(self) -> int:
        return len(self.indices)

    def at_most(self, most: int) -> "Samples":
        """Spread evenly, or else the first."""
        places = range(min(most, len(self))) if self.consecutive else spread(len(self), most)
        return replace(self, indices=[self.indices[place] for place in places])

    def split(self) -> tuple["Samples", "Samples"]:
        """Those that set the ranges, and those that are held out. A single sample has to be both."""
        count = max(len(self) // HELD_OUT, 1)
        backwards = self.indices[::-1]
        held = set(replace(self, indices=backwards).at_most(count).indices)
        rest = [index for index in self.indices if index not in held]
        return replace(self, indices=rest or self.indices), replace(self, indices=sorted(held))

    def read(self, purpose: str) -> Iterator[Sequence[Array]]:
        return map(self.dataset.sample, self.progress(self.indices, purpose))

    def warn(self) -> None:
        """Of samples that cannot give good ranges."""
        blank = [self.dataset.name(i) for i in self.indices if all(map(_is_blank, self.dataset.sample(i)))]
        if blank and (len(blank) == len(self) or not self.consecutive):
            log.warning(
                "%d of %d calibration samples are blank (%s%s) and cannot calibrate; use typical inputs.",
                *(len(blank), len(self), ", ".join(blank[:3]), ", ..." if len(blank) > 3 else ""),
            )
        elif len(self) < FEWEST_SAMPLES:
            log.warning(
                "Calibration had only %d samples, so other inputs may saturate; use about 100.", len(self)
            )


def spread(count: int, most: int) -> list[int]:
    """At most `most` of `count` places, evenly apart."""
    taken = min(count, most)
    return [index * count // taken for index in range(taken)]


def _is_blank(array: Array) -> bool:
    """Whether it has one value throughout, or one for each of a picture's few channels."""
    long_axes = tuple(axis for axis, size in enumerate(array.shape) if size > 4)
    return bool(long_axes) and bool(np.all(array.min(long_axes) == array.max(long_axes)))
