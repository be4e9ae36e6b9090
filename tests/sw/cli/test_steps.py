"""Models with state as their users meet them: on the command line and in Python, emulated and simulated."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu import InputError, connect
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.recurrent import svdf, with_states
from tests.kit.streams import remember_in_floats
from tests.sw.cli.kit import save, save_samples


@pytest.fixture(scope="module")
def graph():
    """A resource variable in float, and a variable tensor."""
    g, states = GraphBuilder(3), []
    window = remember_in_floats(g, states, g.input(1, 1, 1, 6))
    inner = with_states(g, svdf(g, g.dense(window, 8), 9, memory=3, fill=0.1))
    return replace(inner, states=(*inner.states, *states))


@pytest.fixture
def model(graph, tmp_path):
    (path := tmp_path / "stream.tflite").write_bytes(Oracle(graph).data)
    return path


@pytest.fixture(params=["emulator", pytest.param("sim", marks=pytest.mark.full)])
def target(request):
    return request.getfixturevalue("sim_target") if request.param == "sim" else request.param


def steps_of(graph, count, seed=0):
    """Inputs, and TFLite Micro's first output for each as consecutive steps."""
    oracle, samples = Oracle(graph), sample_inputs(graph, seed, count + 4)[4:]
    return samples, np.array([oracle.run(arrays)[0] for arrays in samples])


@pytest.mark.parametrize("options", [[], ["--verify"]], ids=str)
def test_inputs_are_steps_and_each_run_starts_again(cli, graph, model, target, tmp_path, options):
    samples, expected = steps_of(graph, 3)
    files, output = save_samples(tmp_path, samples), tmp_path / "out.npz"
    assert cli("run", model, *files, "--target", target, "-o", output, *options).status == 0
    np.testing.assert_array_equal(np.load(output)["output_0"], expected)


def test_a_dump_has_the_layers_of_each_step(cli, graph, model, target, tmp_path):
    samples, expected = steps_of(graph, 4)
    files, output, dump = save_samples(tmp_path, samples), tmp_path / "out.npz", tmp_path / "dump.npz"
    assert cli("run", model, *files, "--target", target, "-o", output, "--dump", dump).status == 0
    np.testing.assert_array_equal(np.load(output)["output_0"], expected)
    oracle, name = Oracle(graph), graph.operators[-1].input(0).name
    for arrays, found in zip(samples, np.load(dump)[name], strict=True):
        oracle.run(arrays)
        np.testing.assert_array_equal(found, oracle.tensor(name))


def test_eval_starts_each_sample_afresh(cli, graph, model, target, tmp_path):
    samples, running = steps_of(graph, 8)
    classes = [Oracle(graph).run(arrays)[0].argmax() for arrays in samples]
    assert classes != running.argmax(axis=-1).ravel().tolist()
    images, labels = save(tmp_path / "x.npy", np.array(samples)[:, 0, 0]), save(tmp_path / "y.npy", classes)
    assert cli("eval", model, "--images", images, "--labels", labels, "--target", target, "--json").json[
        "correct"
    ] == len(samples)


def test_each_loaded_model_steps_by_itself(graph, model, target):
    with connect(target) as one, connect(target) as other:
        models = [one.load(model), one.load(model), other.load(model)]
        streams = [list(zip(*steps_of(graph, 5, seed), strict=True)) for seed in range(3)]
        waiting = [iter(stream) for stream in streams]

        def step(*turns):
            for turn in turns:
                arrays, expected = next(waiting[turn])
                np.testing.assert_array_equal(models[turn].run(*arrays).outputs[0], expected)

        step(0, 0, 1, 2, 1, 0, 2)
        with pytest.raises(InputError):
            models[0].run(np.zeros(5, np.int8))
        models[1].reset()
        waiting[1] = iter(streams[1])
        step(2, 1, 0, 1, 2)
