"""Random networks against numpy and random graphs against TFLite Micro, on large and on tiny cores."""

import numpy as np
import pytest

from litenpu.compiler import compile_graph
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.random_graphs import random_graph, random_stream
from tests.kit.shared import shared_model
from tests.sw.planning.networks import CORES, assert_exact, random_network
from tests.sw.planning.races import checked_emulator


def seeds(quick, full):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(quick, full))]


def random_model(seed):
    return random_graph(seed, dtype="int16" if seed % 5 == 4 else "int8")


def core_for(seed):
    return list(CORES.values())[seed % len(CORES)]


def assert_matches_oracle(model, board, device=None, count=2, **options):
    oracle = Oracle(model)
    image = compile_graph(oracle.graph, board, **options)
    device = device or checked_emulator(board)
    handle = device.load(image.device)
    for inputs in sample_inputs(oracle.graph, count=count):
        outputs = image.unpack_outputs(device.run(handle, image.pack_inputs(inputs)).output)
        for actual, expected in zip(outputs, oracle.run(inputs), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    return oracle, image, device, handle


@pytest.mark.parametrize("seed", seeds(72, 900))
def test_random_network(seed):
    assert_exact(random_network(seed), core_for(seed))


@pytest.mark.parametrize("seed", seeds(42, 600))
def test_random_graph(seed):
    assert_matches_oracle(random_model(seed), core_for(seed))


@pytest.mark.parametrize("seed", seeds(6, 300))
def test_random_steps(seed):
    assert_matches_oracle(random_stream(seed, "int16" if seed % 5 == 4 else "int8"), core_for(seed), count=6)


@pytest.mark.parametrize("seed", range(4))
def test_without_fusion_every_tensor_can_be_read_after_one_run(seed):
    oracle, image, device, handle = assert_matches_oracle(random_graph(seed), core_for(seed), fuse=False)
    assert image.tensors
    for port in image.tensors:
        actual = port.decode(device.read_region(handle, port.region, port.offset, port.size))
        np.testing.assert_array_equal(actual.ravel(), oracle.tensor(port.name).ravel(), port.name)


@pytest.mark.parametrize("core", ["default", "25f"])
@pytest.mark.parametrize(
    "name",
    [
        "ad01_int8",
        "lenet5_16x8",
        "squeeze_excite_int8",
        "vww_96_int8",
        pytest.param("detector_int8", marks=pytest.mark.full),
        pytest.param("mobilenet_v2_quantized_1x3x224x224", marks=pytest.mark.full),
    ],
)
def test_real_models_are_free_of_races(name, core):
    assert_matches_oracle(shared_model(f"{name}.tflite").read_bytes(), CORES[core], count=1)
