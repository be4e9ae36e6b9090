import random
from types import SimpleNamespace

import pytest
from migen import Signal

from litenpu.cores.functions.product import Product
from litenpu.cores.functions.result import Result
from litenpu.formats.config import Config
from litenpu.formats.functions import Instruction, Reduce
from tests.cores.kit import Stage, command, constant, signed
from tests.cores.output.test_requantiser import once, tflite_twice


def outputs(dut, inputs, cases):
    """`dut.value` for each case, which sets the signals `inputs` for one cycle."""
    seen = []

    def drive():
        for case in [*cases, *[[0] * len(inputs)] * (dut.LATENCY + 1)]:
            seen.append(signed((yield dut.value), len(dut.value)))
            yield [each.eq(value) for each, value in zip(inputs, case, strict=True)]
            yield

    Stage(dut).run(drive())
    return seen[dut.LATENCY + 1 :]


@pytest.mark.parametrize(("twice", "rule", "lift"), [(True, tflite_twice, 0), (False, once, 2)])
def test_products_round_as_tflite_does(twice, rule, lift):
    rng, ends = random.Random(lift), [-(2**31), 2**31 - 1, -1, 0]
    cases = [(a, b, 33, 1) for a in ends for b in ends]
    cases += [(sign * (5 << 3), 2**30, shift, 0) for sign in (1, -1) for shift in (31, 35, 64, 65, 127)]
    cases += [(*(signed(rng.getrandbits(32), 32) for _ in "ab"), rng.randint(33, 62), -9) for _ in range(12)]
    operands = SimpleNamespace(difference=Signal(32), factor=Signal(32), shift=Signal(7), addend=Signal(32))
    dut = Product(constant(Instruction(twice=twice, lift=lift), Config()), operands, None)
    found = outputs(dut, vars(operands).values(), [(a, b, shift - 1, c) for a, b, shift, c in cases])
    assert found == [(rule(a, b, shift) << lift) + c for a, b, shift, c in cases]


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        (dict(reduce=Reduce.SUM), sum),
        (dict(reduce=Reduce.MIN, narrow=True), lambda line: min(9, max(-300, min(line)))),
        (dict(reduce=Reduce.ARG_MIN), lambda line: line.index(min(line))),
        (dict(measure=True), lambda line: (line[-1] % 2**32).bit_length()),
    ],
)
def test_lines_are_reduced_across_pauses(fields, rule):
    rng, lines = random.Random(0), [[5, -7, -7, 0], [65535, 70], [-65535], [4, 3, 2, 3, 2], [0]]
    cases = [
        case
        for line in lines
        for at, value in enumerate(line, 1)
        for case in [*[(0, 0, -99)] * rng.randint(0, 1), (1, at == len(line), value)]
    ]
    inputs = Signal(), Signal(), Signal(34)
    dut = Result(command(low=-300, high=9), constant(Instruction(**fields), Config()), *inputs, None)
    found = [value for value, (_, ends, _) in zip(outputs(dut, inputs, cases), cases, strict=True) if ends]
    assert found == [rule(line) for line in lines]


def test_a_sum_saturates():
    inputs = Signal(), Signal(), Signal(34)
    dut = Result(command(), constant(Instruction(reduce=Reduce.SUM), Config()), *inputs, None)
    cases = [(1, 0, 2**30), (1, 1, 2**30), (1, 1, -(2**31) - 1)]
    assert outputs(dut, inputs, cases) == [2**30, 2**31 - 1, -(2**31)]
