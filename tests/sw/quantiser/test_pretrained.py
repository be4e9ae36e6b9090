"""Pretrained networks, beside ONNX Runtime's quantiser. `-s` prints the docs' table."""

import time

import numpy as np
import pytest
from onnxruntime.quantization import QuantType, quantize_static

from litenpu.compiler.lowering import lower
from litenpu.compiler.reals import to_reals, to_stored
from litenpu.inputs.datasets import open_dataset
from litenpu.inputs.pictures import Pixels
from litenpu.inputs.reader import Reader
from litenpu.models import prepare_model, read_model
from tests.kit.evaluator import Evaluation
from tests.kit.shared import shared_model, shared_path
from tests.sw.onnx.random_nets import expected
from tests.sw.onnx.test_qdq import Feed
from tests.sw.quantiser.kit import decibels

IMAGENET = Pixels((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
LEAST = {"mobilenetv3_small_100": {None: 12, 16: 17}, "efficientnet_b0": {None: 15, 16: 19}}


def integer_results(graph, samples):
    """The lowered layers give the core's bits, in a fraction of the emulator's time."""
    network = lower(graph)
    source, result = network.inputs[0].tensor, network.outputs[0].tensor
    return np.stack(
        [to_reals(result, Evaluation(network, [to_stored(source, x)]).outputs[0]) for x in samples]
    )


@pytest.mark.full
@pytest.mark.parametrize("bits", [None, 16, 8])
@pytest.mark.parametrize("name", LEAST)
def test_logits_stand_above_their_error(name, bits, tmp_path):
    path = shared_model(f"{name}.onnx")
    inputs = read_model(path).graph.inputs
    known, fresh = (
        [array for [array] in open_dataset(shared_path(f"photos/{folder}"), Reader(inputs, IMAGENET))]
        for folder in ("calibration", "test")
    )
    [true] = expected(path, fresh)
    start = time.process_time()
    source = prepare_model(path, known, bits)
    report, seconds = source.report, time.process_time() - start
    ours = decibels(integer_results(source.graph, fresh), true)
    line = f"\n{name}, bits {bits}: {ours:.1f} dB, verdict {report.accuracy.db:.1f} dB, {seconds:.0f} s"
    if bits is None:
        narrow, own = report.cycles
        print(f"{line}; {own:,} cycles for {narrow:,}")
        assert own <= 2 * narrow
    else:
        kind, theirs = QuantType[f"QInt{bits}"], tmp_path / "qdq.onnx"
        quantize_static(path, theirs, Feed(inputs[0].name, known), per_channel=True, activation_type=kind)
        print(f"{line}; ONNX Runtime has {decibels(expected(theirs, fresh)[0], true):.1f} dB")
    assert ours >= LEAST[name].get(bits, -10)
