"""Boxes from the outputs of Ultralytics' detectors, and from those of an SSD's last operator."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.answers.classes import Outputs, real_values
from litenpu.compiler.operators.detection import DETECTION, suppress
from litenpu.errors import InputError
from litenpu.graph import Graph, Operator
from litenpu.inputs.fitting import squeezed
from litenpu.inputs.pictures import Frame
from litenpu.inputs.placement import Placement

log = logging.getLogger(__name__)

LAYOUTS = ("yolov5", "yolov8", "yolov10")
MIN_SCORE, IOU, MAX_BOXES = 0.25, 0.45, 300

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_BOXES_A_CELL = {"yolov8": 1, "yolov5": 3}
_FIELDS_BEFORE_CLASSES = {"yolov8": 4, "yolov5": 5}
_FINISHED = (300, 6)
_MASK_WEIGHTS = 32
_COARSE_STEP = 0.1


@dataclass(frozen=True)
class Box:
    """One thing that a detector found."""

    box: tuple[float, float, float, float]
    """x0, y0, x1 and y1, in the pixels of the upright picture. Without a picture, in the model's units."""
    class_id: int
    score: float


@dataclass(frozen=True)
class Limits:
    """Which boxes are kept. None means the usual, which for an SSD is whatever the model kept."""

    min_score: float | None = None
    iou: float | None = None
    max_boxes: int | None = None

    def __post_init__(self) -> None:
        if not all(value is None or 0 <= value <= 1 for value in (self.min_score, self.iou)):
            raise InputError("--min-score and --iou are fractions; give numbers from 0 to 1.")
        if self.max_boxes is not None and self.max_boxes < 1:
            raise InputError("--max-boxes leaves no box; give 1 or more.")


@dataclass(frozen=True)
class Candidates:
    """`corners` are rows of x0, y0, x1, y1 in fractions of the model's input."""

    corners: NDArray[Any]
    classes: NDArray[Any]
    scores: NDArray[Any]

    def boxes(self, placement: Placement | None, min_score: float, iou: float, most: int) -> tuple[Box, ...]:
        """The best of those that show in the picture."""
        pixels = placement.in_picture(self.corners) if placement else self.corners
        good = np.flatnonzero((self.scores >= min_score) & (pixels[:, 2:] > pixels[:, :2]).all(axis=1))
        kept = good[suppress(self.corners[good], self.scores[good], iou, most, self.classes[good])]
        return tuple(
            Box(tuple(pixels[n].tolist()), int(self.classes[n]), float(self.scores[n])) for n in kept
        )


@dataclass(frozen=True)
class Ssd:
    graph: Graph
    operator: Operator

    @classmethod
    def of(cls, graph: Graph) -> "Ssd | None":
        """None unless the model ends in the operator."""
        ends = (each for each in graph.operators if each.kind == DETECTION)
        return next((cls(graph, each) for each in ends if set(each.outputs) <= set(graph.outputs)), None)

    @property
    def class_count(self) -> int:
        return int(self.operator.options.get("num_classes", 0))

    def boxes(self, outputs: Outputs, placement: Placement | None, limits: Limits) -> tuple[Box, ...]:
        corners, classes, scores, _ = (outputs[self.graph.outputs.index(t)] for t in self.operator.outputs)
        # The rows past the count have no area, and so do not show.
        found = Candidates(corners.reshape(-1, 4)[:, [1, 0, 3, 2]], classes.ravel(), scores.ravel())
        min_score = -math.inf if limits.min_score is None else limits.min_score
        iou = math.inf if limits.iou is None else limits.iou
        return found.boxes(placement, min_score, iou, limits.max_boxes or scores.size)


@dataclass(frozen=True)
class Yolo:
    """Output `index` is a table with one box for each index of `axis`, of which `fields` numbers matter."""

    graph: Graph
    index: int
    layout: str
    axis: int
    fields: int

    @classmethod
    def of(cls, graph: Graph, frame: Frame | None, layout: str | None) -> "Yolo":
        """With no `layout`, the table's shape tells it."""
        shapes = [squeezed(tensor.shape) for tensor in graph.outputs]
        # A segmenting YOLO adds a map of prototypes, and a weight for each to every box.
        has_prototypes = len(shapes) == 2 and any(len(s) == 3 and _MASK_WEIGHTS in s[::2] for s in shapes)
        extra = _MASK_WEIGHTS if has_prototypes else 0
        for index, shape in enumerate(shapes):
            is_map = frame is not None and shape == (frame.height, frame.width)
            for name, axis in _readings(shape, frame) if len(shape) == 2 and not is_map else ():
                fields = shape[1 - axis] - extra
                fits = fields == _FINISHED[1] if name == "yolov10" else fields > _FIELDS_BEFORE_CLASSES[name]
                if fits and layout in (None, name):
                    found = cls(graph, index, name, axis, fields)
                    found._announce(shape[axis])
                    return found
        raise InputError(
            f"No output is a table of {layout or 'YOLO'} boxes, since they are "
            f"{', '.join(str(t.shape) for t in graph.outputs)}; export the whole detector, head included."
        )

    def _announce(self, count: int) -> None:
        plural = "" if self.class_count == 1 else "es"
        classes = "" if self.class_count is None else f" and {self.class_count} class{plural}"
        log.info("Output %d is read as %s's: %d boxes%s.", self.index, self.layout, count, classes)
        tensor = self.graph.outputs[self.index]
        if tensor.quantisation and tensor.scale > _COARSE_STEP:
            log.warning(
                "The scores share steps of %.3g with the coordinates, so little is left of them; "
                "export the model with coordinates in 0..1, or in float and pass --calibrate.",
                tensor.scale,
            )

    @property
    def class_count(self) -> int | None:
        """None where the table holds class numbers."""
        return None if self.layout == "yolov10" else self.fields - _FIELDS_BEFORE_CLASSES[self.layout]

    def boxes(self, outputs: Outputs, placement: Placement | None, limits: Limits) -> tuple[Box, ...]:
        table = np.moveaxis(real_values(outputs, self.graph, self.index).squeeze(), self.axis, 0)
        places, rest = table[:, :4].astype(np.float64), table[:, 4 : self.fields]
        # Boxes cover the input, so their numbers reach either about 1 or about its size.
        if placement and places.max() > math.sqrt(max(placement.frame)):
            places /= placement.frame * 2
        if self.layout == "yolov10":
            found, usual_iou = Candidates(places, np.rint(rest[:, 1]), rest[:, 0]), math.inf
        else:
            if not -1 <= rest.min() <= rest.max() <= 2:
                raise InputError(
                    f"Read as {self.layout}'s, the scores span {rest.min():.3g}..{rest.max():.3g}; "
                    "give a detector whose scores are in 0..1, without key points or angles."
                )
            scores = rest[:, 1:] * rest[:, :1] if self.layout == "yolov5" else rest
            if np.median(scores) > MIN_SCORE:
                log.warning(
                    "Most boxes score highly in most classes, so these may be key points, or the model "
                    "untrained; give a detector, or name its layout, as in --decode yolov5."
                )
            centres, halves = places[:, :2], places[:, 2:] / 2
            corners = np.hstack([centres - halves, centres + halves])
            found, usual_iou = Candidates(corners, scores.argmax(axis=1), scores.max(axis=1).clip(0, 1)), IOU
        min_score = MIN_SCORE if limits.min_score is None else limits.min_score
        iou = usual_iou if limits.iou is None else limits.iou
        return found.boxes(placement, min_score, iou, limits.max_boxes or MAX_BOXES)


def _cell_counts(frame: Frame) -> Iterator[int]:
    for strides in _STRIDES:
        yield sum(math.ceil(frame.height / each) * math.ceil(frame.width / each) for each in strides)


def _readings(shape: tuple[int, ...], frame: Frame | None) -> Iterator[tuple[str, int]]:
    """Layouts, each with the axis of its boxes, from the likeliest down. v8 exports columns and v5 rows."""
    usual = [("yolov8", 1), ("yolov5", 0), ("yolov8", 0), ("yolov5", 1)]
    for cells in _cell_counts(frame) if frame else ():
        yield from ((name, axis) for name, axis in usual[:-1] if shape[axis] == _BOXES_A_CELL[name] * cells)
    if shape == _FINISHED:
        yield "yolov10", 0
    yield from ((name, axis) for name, axis in usual if shape[axis] == max(shape))
    yield from (("yolov10", 0), ("yolov10", 1), *usual)
