"""A core larger than any board's, on the simulated SoC: exact, and worth its size."""

from contextlib import closing

import numpy as np
import pytest

from litenpu.compiler import compile_graph
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.shared import shared_model

pytestmark = pytest.mark.full


def exact_cycles(simulator, name):
    """The warm cycles of a model, whose outputs must equal TFLite Micro's."""
    oracle = Oracle(shared_model(f"{name}.tflite").read_bytes())
    with closing(simulator.connect()) as device:
        image = compile_graph(oracle.graph, device.board)
        handle = device.load(image.device)
        for inputs in sample_inputs(oracle.graph, count=2):
            reply = device.run(handle, image.pack_inputs(inputs))
            np.testing.assert_equal(image.unpack_outputs(reply.output), oracle.run(inputs))
    assert reply.warm
    print(f"\n{name} on {image.config.array}: {reply.cycles:,} cycles warm")
    return reply.cycles


def test_32x32_takes_at_most_six_tenths_of_the_cycles_of_16x16(simulators):
    large, usual = (
        exact_cycles(simulators("ulx3s", size), "pretrainedResnet_quant") for size in ("32x32", None)
    )
    assert large <= 0.6 * usual


@pytest.mark.parametrize("name", ["kws_ref_model", "vww_96_int8", "ad01_int8", "lenet5_16x8"])
def test_other_models_are_exact_on_32x32(simulators, name):
    exact_cycles(simulators("ulx3s", "32x32"), name)
