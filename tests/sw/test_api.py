"""The Python interface."""

import numpy as np
import pytest

import litenpu
from litenpu.cli.demo import MODEL
from tests.kit.oracle import Oracle, sample_inputs
from tests.sw.cli.kit import FLOAT_LENET, digits


def test_public_names():
    assert all(getattr(litenpu, name).__doc__ for name in litenpu.__all__)
    assert not hasattr(litenpu, "open_device")


def test_models_take_turns_on_the_soc(sim_target):
    oracle = Oracle(MODEL.read_bytes())
    [sample] = sample_inputs(oracle.graph, count=1)
    with litenpu.connect(sim_target) as npu:
        first, second = npu.load(str(MODEL)), npu.load(FLOAT_LENET, calibrate=list(digits() / 255))
        assert second.run(digits()[2] / 255).outputs[0].argmax() == 7
        cold, warm = first.run(*sample), first.run(*sample)
    np.testing.assert_array_equal([cold.outputs, warm.outputs], [oracle.run(sample)] * 2)
    assert (cold.warm, warm.warm) == (False, True)
    assert cold.cycles > warm.cycles > 0


def test_a_model_describes_its_tensors():
    with litenpu.connect("emulator", board="ulx3s-25f", array="2x2") as npu:
        assert npu.load(MODEL).outputs == (
            litenpu.TensorInfo("probabilities", (1, 10), np.int8, 1 / 256, -128),
        )
        model = npu.load(FLOAT_LENET, calibrate=digits())
        assert model.inputs == (litenpu.TensorInfo("digit", (1, 32, 32, 1), np.float32),)
        assert model.run(digits()[0] / 255).cycles is None


def test_wrong_calls():
    with pytest.raises(litenpu.InputError, match="no board 'arty'"):
        litenpu.connect("emulator", board="arty")
    with litenpu.connect("emulator") as npu:
        model = npu.load(MODEL)
        with pytest.raises(litenpu.InputError, match="8 or 16"):
            npu.load(FLOAT_LENET, calibrate=digits(), bits=4)
        with pytest.raises(litenpu.InputError, match="1 inputs, not 0"):
            model.run()
        with pytest.raises(litenpu.InputError, match="is uint8"):
            model.run(digits()[0])
    with pytest.raises(litenpu.InputError, match="closed"):
        model.run(digits()[0] / 255)
