"""A class for each pixel of the picture, from a map of scores or of classes."""

import logging
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from litenpu.answers.classes import KEEP_MEANING, Outputs, makers, real_values
from litenpu.errors import InputError
from litenpu.graph import Graph, Tensor
from litenpu.inputs.fitting import squeezed
from litenpu.inputs.pictures import Frame
from litenpu.inputs.placement import Placement

log = logging.getLogger(__name__)

Mask = NDArray[np.int32]
UNSEEN = -1
"""The class of the pixels that cropping left out."""

_THROUGH = (*KEEP_MEANING, "TRANSPOSE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
_SLACK = 0.05
_MOST_DISTORTION = math.log(2.5)
_DESCRIPTIONS = {
    "scores": "a score for each class",
    "classes": "class numbers",
    "probabilities": "the probability of class 1",
    "logits": "the logit of class 1",
}


@dataclass(frozen=True)
class Region:
    """The pixels of one class, and the box around them."""

    class_id: int
    pixels: int
    box: tuple[int, int, int, int]


def regions(mask: Mask) -> list[Region]:
    """Each class that occurs, the largest first."""
    found = []
    for number in np.unique(mask[mask != UNSEEN]).tolist():
        own = mask == number
        columns, rows = (np.flatnonzero(own.any(axis=axis)).tolist() for axis in (0, 1))
        found.append(Region(number, int(own.sum()), (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)))
    return sorted(found, key=lambda region: -region.pixels)


@dataclass(frozen=True)
class Segmenter:
    """Output `index` is the map, of this `shape`. `holds` is a key of `_DESCRIPTIONS`."""

    graph: Graph
    index: int
    shape: tuple[int, ...]
    holds: str
    class_axis: int | None = None

    @classmethod
    def of(cls, graph: Graph, frame: Frame) -> "Segmenter":
        """The first output with two axes in the input's proportions. Pixels may also stand in one row."""
        area, sides = frame.height * frame.width, (frame.height, frame.width)
        for index, tensor in enumerate(graph.outputs):
            shape = tuple(n for size in squeezed(tensor.shape) for n in (sides if size == area else [size]))
            errors = [
                abs(math.log(rows / columns * sides[1] / sides[0])) for rows, columns in pairwise(shape)
            ]
            if len(shape) not in (2, 3) or min(errors) > _MOST_DISTORTION:
                continue
            if len(shape) == 2:
                found = cls(graph, index, shape, _meaning(graph, tensor))
            else:
                is_first = frame.channels_first if math.isclose(*errors) else errors[1] < errors[0]
                found = cls(graph, index, shape, "scores", 0 if is_first else 2)
            log.info("Output %d is read as a map of %s.", index, _DESCRIPTIONS[found.holds])
            return found
        shapes = ", ".join(str(tensor.shape) for tensor in graph.outputs)
        raise InputError(
            f"No output is a map of the input, since they are {shapes}; leave out --decode mask."
        )

    @property
    def class_count(self) -> int | None:
        """None where the map holds class numbers."""
        if self.class_axis is not None:
            return self.shape[self.class_axis]
        return None if self.holds == "classes" else 2

    @property
    def has_threshold(self) -> bool:
        return self.holds in ("probabilities", "logits")

    def mask(self, outputs: Outputs, placement: Placement, min_score: float | None) -> Mask:
        """Scores are enlarged before they are compared, which gives smooth edges."""
        values = real_values(outputs, self.graph, self.index).reshape(self.shape).astype(np.float32)
        left, top, right, bottom = _covered(placement)

        def enlarged(plane: NDArray[Any], how: Image.Resampling = Image.Resampling.BILINEAR) -> NDArray[Any]:
            part = np.multiply(placement.target, plane.shape[::-1] * 2) / (placement.frame * 2)
            return np.asarray(Image.fromarray(plane).resize((right - left, bottom - top), how, tuple(part)))

        mask = np.full(placement.picture[::-1], UNSEEN, np.int32)
        seen, threshold = mask[top:bottom, left:right], np.float64(0.5 if min_score is None else min_score)
        if self.holds == "classes":
            seen[:] = np.rint(enlarged(values, Image.Resampling.NEAREST))
        elif self.class_axis is not None:
            planes, best = np.moveaxis(values, self.class_axis, 0), np.float32(-np.inf)
            for number in np.unique(planes.argmax(axis=0)):
                scores = enlarged(planes[number])
                seen[scores > best] = number
                best = np.maximum(best, scores)
        else:
            with np.errstate(divide="ignore"):
                limit = np.log(threshold / (1 - threshold)) if self.holds == "logits" else threshold
            seen[:] = enlarged(values) > limit
        return mask


def _covered(placement: Placement) -> tuple[int, int, int, int]:
    """The whole pixels that the model saw, of which there is at least one."""
    left, top, right, bottom = placement.source
    width, height = max(1, round(right - left)), max(1, round(bottom - top))
    x, y = (round(left + right) - width) // 2, (round(top + bottom) - height) // 2
    return x, y, x + width, y + height


def _meaning(graph: Graph, tensor: Tensor) -> str:
    """What a map with one number a pixel holds, by what computes it or else by its quantised range."""
    operators = list(makers(graph, tensor, _THROUGH))
    kinds = {operator.kind for operator in operators}
    if kinds & {"LOGISTIC", "SOFTMAX"}:
        return "probabilities"
    integers = [each for each in (tensor, *(each.output for each in operators)) if each.dtype.kind != "f"]
    if "ARG_MAX" in kinds or (integers and integers[0].scale == 1):
        return "classes"
    if not integers:
        return "logits"
    limits = np.iinfo(integers[0].dtype)
    low, high = (integers[0].scale * (end - integers[0].zero_point) for end in (limits.min, limits.max))
    return "probabilities" if low > -_SLACK and high < 1 + _SLACK else "logits"
