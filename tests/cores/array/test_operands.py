import random
from dataclasses import replace

import pytest

from litenpu.cores.array.operands import OperandFetch
from litenpu.cores.memory.weights import WeightMemory
from litenpu.formats.commands import Operand
from tests.cores.kit import TINY, Stage, command, idle, pulse, signed

MAP = random.Random(0).randbytes(96)


def fetch(config, steps, **values):
    dut = OperandFetch(config, command(pad_low=200, pad_high=0x85, width=20, **values))
    stage = Stage(dut)
    results = stage.receive(dut.source, handshake=False)

    def drive():
        yield from stage.fill(dut.map.fill, MAP)
        yield from pulse(dut.start)
        yield from stage.send(dut.sink, steps, handshake=False)
        yield from idle(dut.LATENCY + 2)

    stage.run(drive())
    assert len(results) == len(steps)
    return results


@pytest.mark.parametrize("wide", [0, 1])
def test_padding_is_injected_around_the_row(wide):
    rng = random.Random(wide)
    flags = ("outside", "fixed", "unsigned")
    steps = [
        dict(base=40, column=at, **{name: rng.random() < 0.2 for name in flags}) for at in range(-12, 26)
    ]
    for step, result in zip(steps, fetch(TINY, steps, wide_input=wide), strict=True):
        for index in range(TINY.rows):
            column = step["column"] + (index << wide)
            inside = step["fixed"] or (0 <= column < 20 and not step["outside"])
            byte = MAP[40 + column] if inside else 200 if step["unsigned"] else 0x85
            assert signed(result[f"input{index}"], 9) == (byte if step["unsigned"] else signed(byte, 8))


@pytest.mark.parametrize("delay", [1, 3, 16])
def test_taps_are_the_elements_of_earlier_steps(delay):
    config = replace(TINY, rows=8, cols=2)
    steps = [dict(base=at, column=1, unsigned=1, operand=Operand(at % 3), weight=300) for at in range(40)]
    results = fetch(config, steps, depthwise=1, delay=delay)
    for at in range(2 * delay, len(steps)):
        taps = [results[at][f"tap{index}"] for index in range(6)]
        assert taps == [MAP[at - tap * delay + 1 + column] for tap in range(3) for column in range(2)]
        assert results[at]["factor1"] == (0, 300, MAP[at + 1])[at % 3]
        assert results[at]["input0"] == 0


@pytest.mark.parametrize(("rows", "cols"), [(1, 4), (2, 4), (8, 4)])
def test_weight_words_are_read_as_they_were_loaded(rows, cols):
    dut = WeightMemory(replace(TINY, rows=rows, cols=cols))
    stage, size = Stage(dut), rows * cols

    def drive():
        yield from stage.fill(dut.fill, MAP, 64)
        for at in range(0, len(MAP), size):
            yield dut.address.eq((64 + at) // size)
            yield from pulse(dut.read)
            yield from idle(dut.LATENCY)
            assert bytes((yield dut.data)) == MAP[at : at + size]

    stage.run(drive())
