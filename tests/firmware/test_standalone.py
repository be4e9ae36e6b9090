"""A user's firmware with no host, on a SoC with the data cache and the L2 cache of a stock LiteX target."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from litenpu.compiler import compile_graph
from litenpu.formats.c_header import c_array
from litenpu.formats.image import StepKind
from litenpu.formats.protocol import Status
from litenpu.soc.sim import Options, Simulator
from tests.kit import ROOT
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle
from tests.kit.streams import remember, streamer
from tests.soc.kit import classifier, small_board, steps_of, version_1_device_part

EXAMPLE = ROOT / "examples/firmware/main.c"


@pytest.fixture
def console_of(tmp_path):
    def run(source, header=None):
        (tmp_path / "model.h").write_text(header or c_array(classifier().image.device, "model"))
        program = [shutil.copy(source, tmp_path)]
        with Simulator(small_board(), program=program, options=Options(caches=True)) as soc:
            return soc.console(until="finished")

    return run


def test_the_example_gives_tflite_micros_answers(console_of):
    console = console_of(EXAMPLE)
    assert "Memtest OK" in console
    assert console.endswith("finished with status 0\n")
    frames = re.findall(r"frame (\d), \d+ cycles, (\w+): (.*)", console)
    assert [temperature for _, temperature, _ in frames] == ["cold", "warm", "warm"]
    oracle = classifier().oracle
    (source,) = oracle.graph.inputs
    for frame, _, scores in frames:
        ramp = ((int(frame) + 3) * np.arange(source.size)).astype(np.int8).reshape(source.shape)
        assert [int(score) for score in scores.split()] == oracle.run([ramp])[0].ravel().tolist()


def test_an_array_of_version_1_is_to_be_compiled_again(console_of):
    header = re.sub(r"#if defined.*\n#error.*\n#endif", "", c_array(version_1_device_part(), "model"))
    assert console_of(EXAMPLE, header).endswith(
        f"another format version: compile the model again\nfinished with status {Status.WRONG_VERSION}\n"
    )


def shown(console):
    return {name: int(value) for name, value in re.findall(r"^([a-z ]+)=(\d+)$", console, re.MULTILINE)}


def test_wrong_buffers_get_an_error_code(console_of):
    assert shown(console_of(Path(__file__).with_name("misuse.c"))) == {
        "image in rom": Status.UNREACHABLE,
        "misaligned work": Status.MISALIGNED,
        "short work": Status.TOO_SMALL,
        "short image": Status.BAD_IMAGE,
        "damaged image": Status.CORRUPT_IMAGE,
        "run unopened": Status.NOT_LOADED,
        "open": Status.OK,
        "misaligned input": Status.MISALIGNED,
        "misaligned output": Status.MISALIGNED,
        "input in sram": Status.UNREACHABLE,
        "input past the dram": Status.UNREACHABLE,
        "interrupt before": 0,
        "run": Status.OK,
        "interrupt after": 1,
        "input size": 7 * 7 * 3,
        "second input": 0,
    }


def test_each_open_model_has_a_state_that_lnpu_reset_starts_again(console_of):
    oracles = [Oracle(streamer()), Oracle(streamer())]
    header = c_array(compile_graph(oracles[0].graph, small_board()).device, "model")
    console, statuses = console_of(Path(__file__).with_name("steps.c"), header), []
    for which, given, status, values in re.findall(
        r"model (\d) (?:given (\d+) status|reset) (\d+):?(.*)", console
    ):
        oracle = oracles[int(which)]
        statuses.append(int(status))
        if not given:
            oracle.reset()
        elif status == "0":
            outputs = oracle.run([np.full(oracle.graph.inputs[0].shape, int(given), np.int8)])
            assert list(map(int, values.split())) == np.concatenate(outputs, axis=None).tolist()
    assert statuses == [Status.OK] * 10 + [Status.STATE_LOST] + [Status.OK] * 3


def test_runs_beside_the_cpu_take_every_step_and_keep_the_state(console_of):
    g, states = GraphBuilder(3), []
    x = g.conv(remember(g, states, g.input(1, 2, 1, 5), 3), 6, kernel=(3, 1), padding="VALID")
    x = g.dense(remember(g, states, g.softmax(x, beta=0.3), 2), 7)
    oracle = Oracle(replace(g.graph(x), states=tuple(states)))
    image = compile_graph(oracle.graph, small_board()).device
    kinds = [step.kind for step in steps_of(image)]
    assert kinds == [StepKind.SETUP, StepKind.CORE, StepKind.SOFTMAX, StepKind.CORE]

    console = console_of(Path(__file__).with_name("beside.c"), c_array(image, "model"))
    refused = ["start again", "start another", "run another"]
    refused += ["open meanwhile", "crc meanwhile", "reset meanwhile"]
    done = ["start", "reset another", "poll another", "polled", "polled again", "start a chain", "chain"]
    assert shown(console) == {
        **dict.fromkeys(refused, Status.BUSY),
        **dict.fromkeys([*done, "no callback", "run after them", "mended"], Status.OK),
        "poll unopened": Status.NOT_LOADED,
        "output within a line": Status.MISALIGNED,
        "worked while polling": 1,
        "interrupts while polling": 0,
        "interrupts of the chain": 3 * kinds.count(StepKind.CORE),
        "cancelled": Status.CANCELLED,
        "start after that": Status.STATE_LOST,
        "callbacks": 3,
        "damaged": Status.CORRUPT_IMAGE,
    }
    steps = re.findall(r"^(?:given (\S+):(.*)|reset)$", console, re.MULTILINE)
    assert len(steps) == 8
    for given, values in steps:
        if given:
            (scores,) = oracle.run([np.full((1, 2, 1, 5), int(given), np.int8)])
            assert list(map(int, values.split())) == scores.ravel().tolist()
        else:
            oracle.reset()
