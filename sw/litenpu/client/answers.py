"""From the results of one INPUT to its answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from litenpu.answers.boxes import LAYOUTS, Box, Limits, Ssd, Yolo
from litenpu.answers.classes import class_count, class_of, class_scores, has_one_score, real_values
from litenpu.answers.drawing import draw_boxes, draw_class, draw_mask
from litenpu.answers.masks import Mask, Segmenter
from litenpu.client.session import Result
from litenpu.errors import InputError
from litenpu.graph import Graph
from litenpu.inputs.camera import camera_view
from litenpu.inputs.fitting import squeezed
from litenpu.inputs.names import read_names
from litenpu.inputs.pictures import Frame
from litenpu.inputs.placement import Placement
from litenpu.inputs.reader import Reading

DECODERS = ("yolo", *LAYOUTS, "mask")


@dataclass(frozen=True, eq=False)
class Answer:
    """What a model made of one picture, recording or array."""

    result: Result
    """The inference that the other fields are read from. Of a streaming model's, the one with the peak."""
    steps: tuple[Result, ...] = field(repr=False)
    """Every inference, in order."""
    class_id: int
    scores: tuple[float, ...]
    """One for each class, or none if the model is no classifier. Over several steps, its highest."""
    boxes: tuple[Box, ...] | None = None
    """A detector's, best first."""
    mask: Mask | None = None
    """A class for each pixel of the upright picture, by row and column. What cropping left out is -1."""
    peak: float | None = None
    """A streaming model's highest score."""
    peak_seconds: float | None = None
    """How much of the recording it had heard when it first gave that score."""
    seconds: tuple[float, ...] = field(default=(), repr=False)
    """How much of the recording it had heard at each step."""
    _picture: Callable[[], Image.Image] | None = field(default=None, repr=False)

    def draw(self, names: Sequence[str] = ()) -> Image.Image:
        """The picture at its own size, with its boxes, mask or class on it. `names` are the classes'."""
        if self._picture is None:
            raise InputError("The input is no picture, so there is nothing to draw on; give a picture.")
        picture = self._picture()
        if self.boxes is not None:
            draw_boxes(picture, self.boxes, names)
        elif self.mask is not None:
            draw_mask(picture, self.mask, names)
        elif self.scores or self.result.outputs[0].size == 1:
            draw_class(picture, self.class_id, self.scores[self.class_id] if self.scores else None, names)
        else:
            raise InputError("The model gives no class to draw; pass decode= as 'yolo' or 'mask'.")
        return picture


class Decoder:
    """Knows how to read one model's outputs. A model that lacks what `decode` asks for is refused at once."""

    def __init__(self, graph: Graph, decode: str | None, limits: Limits) -> None:
        if decode not in (None, *DECODERS):
            raise InputError(f"There is no decoder {decode!r}; choose one of {', '.join(DECODERS)}.")
        self.graph, self.limits = graph, limits
        frame = next(filter(None, map(Frame.of, graph.inputs)), None)
        size = (frame.width, frame.height) if frame else None
        self._unmoved = Placement.of(size, size) if size else None
        frame, self._unmoved = camera_view(graph) or (frame, self._unmoved)
        self.reads = _reads(graph, frame, decode)
        _check_limits(self.reads, limits)

    @property
    def can_draw(self) -> bool:
        return bool(self.reads) or len(squeezed(self.graph.outputs[0].shape)) <= 1

    def names(self, path: Path) -> list[str]:
        """An SSD's list may start with the background, which is no class. A mask's of two may lack it."""
        count = self.reads.class_count if self.reads else class_count(self.graph)
        if count is None:
            return read_names(path)
        if isinstance(self.reads, Ssd):
            return read_names(path, count, count + 1)[-count:]
        if isinstance(self.reads, Segmenter) and count == 2:
            return ["background", *read_names(path, 2, 1)][-2:]
        return read_names(path, count)

    def answer(self, reading: Reading, results: Sequence[Result]) -> Answer:
        streams = bool(reading.seconds) or len(results) > 1
        peaks = [float(real_values(each.outputs, self.graph).max()) for each in results if streams]
        step = peaks.index(max(peaks)) if peaks else 0
        outputs, placement, reads = results[step].outputs, reading.placement or self._unmoved, self.reads
        # A single score stands for two classes, and the other's highest would say nothing.
        scored = [results[step]] if has_one_score(self.graph) else results
        scores = [class_scores(each.outputs, self.graph) for each in scored if not reads]
        return Answer(
            results[step],
            tuple(results),
            class_of(outputs, self.graph),
            tuple(np.max(scores, axis=0).tolist()) if scores else (),
            boxes=reads.boxes(outputs, placement, self.limits) if isinstance(reads, Ssd | Yolo) else None,
            mask=reads.mask(outputs, placement, self.limits.min_score)
            if isinstance(reads, Segmenter) and placement
            else None,
            peak=peaks[step] if peaks else None,
            peak_seconds=reading.seconds[step] if reading.seconds else None,
            seconds=tuple(reading.seconds),
            _picture=reading.picture,
        )


def _reads(graph: Graph, frame: Frame | None, decode: str | None) -> Ssd | Yolo | Segmenter | None:
    ssd = Ssd.of(graph)
    if decode != "mask":
        return ssd or (Yolo.of(graph, frame, decode if decode in LAYOUTS else None) if decode else None)
    if ssd:
        raise InputError("The model is an SSD, which gives boxes and no mask; leave out --decode.")
    if frame is None:
        raise InputError("The model takes no picture to lay a mask on; leave out --decode.")
    return Segmenter.of(graph, frame)


def _check_limits(reads: Ssd | Yolo | Segmenter | None, limits: Limits) -> None:
    """Refuse one that would have no effect."""
    if reads is None and limits != Limits():
        raise InputError("--min-score, --iou and --max-boxes apply to boxes and masks; pass --decode too.")
    if isinstance(reads, Segmenter):
        if limits != Limits(limits.min_score):
            raise InputError("--iou and --max-boxes apply to boxes; leave them out for a mask.")
        if limits.min_score is not None and not reads.has_threshold:
            raise InputError("Each pixel of this mask takes its best class; leave out --min-score.")
