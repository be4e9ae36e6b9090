"""TFLite_Detection_PostProcess, against TFLite Micro's kernel."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu import InputError
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.validation import validate
from litenpu.compiler.rules import Refusal
from litenpu.importers import read_tflite
from tests.kit.compare import assert_outputs, run_graph
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.sw.answers.ssd import ssd


def alone(seed=0, boxes=60, width=4, columns=4, **options):
    """The operator alone, and inputs for it. The scores are coarse, so many are equal."""
    g = GraphBuilder(seed, "float32")
    data = ssd(g, g.input(1, boxes, width), g.input(1, boxes, columns), **options)
    offsets, scores = g.rng.normal(0, 1.5, (1, boxes, width)), g.rng.integers(0, 16, (1, boxes, columns)) / 16
    return data, [offsets.astype(np.float32), scores.astype(np.float32)]


def computed(data, inputs):
    operator = validate(read_tflite(data).operators[-1])
    return OPERATORS[operator.kind].apply(operator, [*inputs, operator.input(2).data])


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_it_equals_tflite_micro(seed, regular):
    g = GraphBuilder(seed)
    data, inputs = alone(
        seed,
        boxes=g.between(20, 200),
        width=g.pick(4, 6),
        columns=g.pick(3, 4),
        use_regular_nms=regular,
        max_detections=g.pick(3, 10, 40),
        detections_per_class=g.pick(2, 5, 100),
        nms_score_threshold=g.pick(1e-8, 0.5, 0.9375, 1.0),
        nms_iou_threshold=g.pick(0.1, 0.6, 1.0),
    )
    *expected, [count] = Oracle(data).run(inputs)
    *found, [own_count] = computed(data, inputs)
    assert own_count == count
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours[:, : int(count)], theirs[:, : int(count)], strict=True)
        assert not ours[:, int(count) :].any()


def test_outputs_without_a_shape_and_options_as_converters_write_them():
    data, inputs = alone(shaped=False, y_scale=10, _output_quantized=True, _output_types=[1, 1, 1, 1])
    for ours, theirs in zip(computed(data, inputs), Oracle(alone()[0]).run(inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_an_old_model_whose_operands_and_anchors_are_uint8():
    g = GraphBuilder(0, "uint8")
    offsets, scores = (g.reshape(g.max_pool(g.input(1, 60, 2, 4), (1, 2)), 1, 60, 4) for _ in range(2))
    stored = read_tflite(ssd(g, offsets, scores))
    anchors = stored.operators[-1].input(2)
    reals = replace(g.tensor((60, 4), dtype="float32"), data=anchors.data * np.float32(anchors.scale))
    graph = stored.with_tensors({anchors: reals})
    samples = sample_inputs(graph, count=1)
    assert run_graph(graph, samples)[0][3] == 10
    assert_outputs(stored, samples, run_graph(graph, samples))


def test_several_classes_a_detection():
    data, inputs = alone(max_classes_per_detection=2)
    inputs[1] = np.random.default_rng(0).random((1, 60, 4), np.float32)
    boxes, classes, scores, count = computed(data, inputs)
    best = Oracle(alone()[0]).run(inputs)
    assert count == best[3] == 10
    np.testing.assert_array_equal(boxes, best[0].repeat(2, axis=1))
    ranked = {row.max(): np.argsort(-row)[:2] for row in inputs[1][0, :, 1:]}
    np.testing.assert_array_equal(classes.reshape(10, 2), [ranked[score] for score in best[2][0]])
    assert (scores[0, ::2] > scores[0, 1::2]).all()


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"soft_nms": "yes"}, "the unknown option 'soft_nms'"),
        ({"nms_iou_threshold": 0.0}, "nms_iou_threshold is 0.0"),
        ({"num_classes": 9}, "4 scores for 9 classes"),
        ({"width": 3}, r"have shapes \(1, 60, 3\)"),
    ],
)
def test_refusals(change, fault):
    with pytest.raises(Refusal, match=fault):
        computed(*alone(**change))


def test_damaged_options():
    data, _ = alone()
    start, rng = data.index(b"max_detections"), np.random.default_rng(0)
    refusals = 0
    for _ in range(200):
        damaged = bytearray(data)
        damaged[start + rng.integers(200)] = rng.integers(256)
        try:
            validate(read_tflite(bytes(damaged)).operators[-1])
        except (InputError, Refusal):
            refusals += 1
    assert refusals > 100
