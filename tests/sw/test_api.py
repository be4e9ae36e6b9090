"""The Python interface."""

from itertools import islice

import numpy as np
import pytest

import litenpu
from litenpu.cli.demo import MODEL
from litenpu.client import session
from tests.kit.oracle import Oracle, sample_inputs
from tests.soc.kit import Clock
from tests.sw.cli.kit import DIGIT_CLASSES, FLOAT_LENET, digits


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


@pytest.fixture(scope="module")
def lenet():
    with litenpu.connect("emulator") as npu:
        yield npu.load(MODEL)


def classes(results):
    return [result.outputs[0].argmax() for result in results]


def test_run_many_takes_an_array_or_a_source_that_reuses_its_buffer(lenet):
    def source():
        buffer = np.empty((32, 32))
        for digit in digits():
            buffer[:] = digit / 255
            yield (buffer,)

    results = list(lenet.run_many(digits() / 255))
    assert classes(results) == classes(lenet.run_many(source())) == DIGIT_CLASSES
    assert all(result.wall_seconds > 0 for result in results)
    assert list(lenet.run_many([])) == []


def test_run_many_gives_the_results_before_a_bad_input(lenet):
    results = lenet.run_many([*digits()[:2] / 255, np.zeros(3)])
    assert classes(islice(results, 2)) == DIGIT_CLASSES[:2]
    with pytest.raises(litenpu.InputError):
        next(results)


@pytest.mark.parametrize(("seconds", "ahead"), [(0, 32), (0.03, 2), (1, 1)])
def test_run_many_holds_no_result_back_for_a_slow_source(lenet, monkeypatch, seconds, ahead):
    clock, taken = Clock(), []
    monkeypatch.setattr(session, "time", clock)

    def endless():
        while True:
            clock.sleep(seconds)
            taken.append(digits()[0] / 255)
            yield taken[-1]

    next(lenet.run_many(endless()))
    assert len(taken) == ahead
