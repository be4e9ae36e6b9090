import random
from dataclasses import replace

import pytest

from litenpu.cores.hdl.primitives import PORTABLE
from litenpu.cores.output.lookup import Lookup
from litenpu.cores.output.requantiser import Requantiser
from litenpu.formats.commands import Rounding, pack_constant
from tests.cores.kit import TINY, Stage, command, idle, numbered, signed, values_of


def tflite_twice(total, multiplier, shift):
    """A doubling high multiply, then a right shift that rounds half away from zero."""
    left, right = max(0, 31 - shift), max(0, shift - 31)
    high = ((total << left) * multiplier + 2**30) >> 31
    rounded = (abs(high) + (1 << right >> 1)) >> right
    return rounded if high >= 0 else -rounded


def once(total, multiplier, shift):
    return (total * multiplier + (1 << shift - 1)) >> shift


@pytest.mark.parametrize(
    ("rounding", "rule", "total_bits", "multiplier_bits", "bounds"),
    [
        (Rounding.TWICE, tflite_twice, 32, 31, (-32768, 32767)),
        (Rounding.TWICE, tflite_twice, 32, 31, (-100, 90)),
        (Rounding.ONCE, once, 34, 31, (-32768, 32767)),
        (Rounding.WIDE, once, 40, 17, (-32768, 32767)),
    ],
)
def test_lanes_round_and_saturate_as_tflite_does(rounding, rule, total_bits, multiplier_bits, bounds):
    rng, config = random.Random(rounding), replace(TINY, lanes=1, constant_entries=32)
    scales = [
        (
            signed(rng.getrandbits(total_bits), total_bits),
            rng.choice(
                [2 ** (multiplier_bits - 1), 2**multiplier_bits - 1, rng.getrandbits(multiplier_bits)]
            ),
            rng.choice([rng.randint(1, 63), multiplier_bits + rng.randint(0, 9)]),
        )
        for _ in range(32)
    ]
    cases = []
    for entry, (_, multiplier, shift) in enumerate(scales):
        tie = ((2 * rng.randint(0, 80) + 1) << shift - 1) // multiplier
        totals = [tie, -tie, tie - 1, 1 - tie, -(2 ** (total_bits - 1)), rng.getrandbits(rng.randint(1, 40))]
        cases += [(entry, signed(total, total_bits)) for total in totals]

    low, high = bounds
    dut = Requantiser(config, command(rounding=rounding, zero_point=-7, low=low, high=high), PORTABLE)
    stage = Stage(dut, stalls=0.2)
    results = stage.receive(dut.source, handshake=False)

    def drive():
        yield from stage.fill(dut.fill, b"".join(pack_constant(*scale, rounding) for scale in scales))
        beats = [dict(value0=total - scales[entry][0], constant=entry) for entry, total in cases]
        yield from stage.send(dut.sink, beats, handshake=False)
        yield from idle(dut.LATENCY + 2)

    stage.run(drive())
    expected = [min(high, max(low, rule(total, *scales[entry][1:]) - 7)) for entry, total in cases]
    assert [values_of(result, 1)[0] for result in results] == expected


def test_a_two_sided_sum_gives_its_key_from_the_threshold_up():
    config, keys = replace(TINY, lanes=1), range(-128, 128, 5)
    dut = Requantiser(config, command(two_sided=1, pad_high=-3 % 256, low=-99, high=50), PORTABLE)
    stage = Stage(dut)
    results = stage.receive(dut.source, handshake=False)

    def drive():
        yield from stage.fill(dut.fill, pack_constant(1, 1, 2, Rounding.ONCE))
        yield from stage.send(
            dut.sink, [dict(value0=7 * key << 8 | key % 256) for key in keys], handshake=False
        )
        yield from idle(dut.LATENCY + 2)

    stage.run(drive())
    expected = [(key % 256, 1) if key >= -3 else (max(-99, once(7 * key + 1, 1, 2)), 0) for key in keys]
    assert [(values_of(result, 1)[0], result["tabled"]) for result in results] == expected


@pytest.mark.parametrize("lookup", [0, 1])
def test_tables_replace_values_only_when_asked(lookup):
    table = random.Random(0).randbytes(256)
    dut = Lookup(TINY, command(table=1))
    stage = Stage(dut)
    results = stage.receive(dut.source, handshake=False)
    values = [[value, -1 - value] for value in range(0, 128, 3)]
    beats = [numbered("value", pair) | dict(tabled=3 * lookup) for pair in values]

    def drive():
        yield from stage.fill(
            dut.fill, b"".join(table[at : at + 4] + bytes(4) for at in range(0, 256, 4)), 512
        )
        yield from stage.send(dut.sink, beats, handshake=False)
        yield from idle(dut.LATENCY + 2)

    stage.run(drive())
    expected = [[signed(table[value], 8) for value in pair] for pair in values] if lookup else values
    assert [values_of(result, 2) for result in results] == expected
