"""The custom operator that ends SSD models: it decodes boxes and suppresses those that overlap."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.operators.form import FLAG, POSITIVE, Operand, Option, Shape
from litenpu.compiler.operators.ranges import Array
from litenpu.compiler.operators.record import Record
from litenpu.compiler.rules import expect
from litenpu.graph import Operator

DETECTION = "CUSTOM 'TFLite_Detection_PostProcess'"
_COUNTS = ("max_detections", "max_classes_per_detection")
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")


def suppress(
    boxes: Array, scores: Array, overlap: float, limit: int, classes: NDArray[Any] | None = None
) -> NDArray[np.intp]:
    """The indices of up to `limit` boxes, best first, of which no two of a class overlap by more than that.

    A box is its two least coordinates and its two greatest. Among equal scores, the earlier box wins.
    """
    waiting, kept = np.argsort(-scores, kind="stable"), list[int]()
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    while waiting.size and len(kept) < limit:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        ends = np.minimum(boxes[waiting, 2:], boxes[best, 2:])
        shared = (ends - np.maximum(boxes[waiting, :2], boxes[best, :2])).clip(0).prod(axis=1)
        with np.errstate(all="ignore"):
            is_hidden = shared / (areas[best] + areas[waiting] - shared) > np.float32(overlap)
        if classes is not None:
            is_hidden &= classes[waiting] == classes[best]
        waiting = waiting[~is_hidden]
    return np.array(kept, np.intp)


def detection_shapes(operator: Operator) -> list[Shape]:
    """Those of its boxes, classes, scores and count."""
    rows = math.prod(operator.options.get(name, 1) for name in _COUNTS)
    return [(1, rows, 4), (1, rows), (1, rows), (1,)]


def _shape(operator: Operator) -> list[Shape]:
    offsets, scores, anchors = (operator.input(position).shape for position in range(3))
    count, classes = anchors[0], operator.options["num_classes"]
    agree = anchors[1] == 4 and offsets[:2] == scores[:2] == (1, count) and offsets[2] >= 4
    expect(agree, f"its boxes, scores and anchors have shapes {offsets}, {scores} and {anchors}")
    expect(scores[2] - classes in (0, 1), f"it has {scores[2]} scores for {classes} classes")
    expect(all(output.dtype == np.float32 for output in operator.outputs), "its outputs are not float32")
    pairs = zip(detection_shapes(operator), operator.outputs, strict=True)
    return [output.shape if output.size == math.prod(shape) else shape for shape, output in pairs]


def _corners(operator: Operator, offsets: Array, anchors: Array) -> Array:
    """Rounded to single precision where TFLite Micro does so."""
    scales = np.array([operator.options[name] for name in _SCALES], np.float32)
    steps = offsets.astype(np.float64) / scales
    centres = (steps[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (np.exp(steps[:, 2:]) / 2 * anchors[:, 2:]).astype(np.float32)
    return np.hstack([centres - halves, centres + halves])


def _detect(operator: Operator, *operands: Array) -> list[Array]:
    options = operator.options
    offsets, scores, anchors = (np.asarray(operand, np.float32) for operand in operands)
    boxes, scores = _corners(operator, offsets[0, :, :4], anchors), scores[0, :, -options["num_classes"] :]

    def survivors(values: Array, limit: int) -> NDArray[np.intp]:
        good = np.flatnonzero(values >= np.float32(options["nms_score_threshold"]))
        return good[suppress(boxes[good], values[good], options["nms_iou_threshold"], limit)]

    most, each = options["max_detections"], options["max_classes_per_detection"]
    if options["use_regular_nms"]:
        found = [survivors(column, min(most, options["detections_per_class"])) for column in scores.T]
        rows, classes = np.concatenate(found), np.repeat(np.arange(len(found)), list(map(len, found)))
        best = np.argsort(-scores[rows, classes], kind="stable")[:most]
        rows, classes, places = rows[best], classes[best], np.arange(len(best))
        count = len(best)
    else:
        chosen = survivors(scores.max(axis=1), most)
        ranked = np.argsort(-scores[chosen], kind="stable")[:, :each]
        detection, rank = np.indices(ranked.shape).reshape(2, -1)
        rows, classes, places = chosen[detection], ranked.ravel(), detection * each + rank
        count = len(chosen)

    table = np.zeros((most * each, 6), np.float32)
    table[places] = np.column_stack([boxes[rows], classes, scores[rows, classes]])
    return [table[:, :4], table[:, 4], table[:, 5], np.array([count], np.float32)]


RECORDS = {
    DETECTION: Record(
        operands=(Operand("map", [3]), Operand("map", [3]), Operand("value", [2], varies=True)),
        options={
            **dict.fromkeys((*_COUNTS, "num_classes"), POSITIVE),
            "detections_per_class": Option(int, 100, lambda value: value > 0),
            "use_regular_nms": FLAG,
            "nms_score_threshold": Option(float),
            "nms_iou_threshold": Option(float, is_valid=lambda value: 0 < value <= 1),
            **dict.fromkeys(_SCALES, Option(float, is_valid=lambda value: value > 0)),
        },
        results=4,
        shape=_shape,
        converts=True,
        compute=_detect,
        types=("float32", "int8", "uint8", "int16"),
        place="host",
        note="It ends SSD models, and `run` shows its results as boxes.",
        departure="Rows past the count are 0, where TFLite Micro may leave them unset. Integer operands, "
        "outputs without a shape, and several classes a detection are as in LiteRT.",
    )
}
