from dataclasses import replace

import numpy as np
import pytest
from migen import Signal

from litenpu.cores.array.drain import Drain
from litenpu.cores.array.macs import MacArray
from litenpu.cores.hdl.primitives import PORTABLE
from tests.cores.kit import TINY, Stage, command, idle, numbered, pulse, values_of


def accumulate(config, steps):
    """The sums of `steps`, which also hold their weights."""
    weights = [Signal(8) for _ in range(config.macs)]
    dut = MacArray(config, weights, PORTABLE)
    for index, weight in enumerate(weights):
        setattr(dut.sink, f"weight{index}", weight)
    stage = Stage(dut)
    sums = stage.receive(dut.source, handshake=False)

    def drive():
        yield from stage.send(dut.sink, steps, handshake=False)
        yield from idle(dut.latency + 2)

    stage.run(drive())
    return [values_of(item, config.cols, 40) for item in sums]


def extremes(rng, low, high, shape):
    return np.where(rng.random(shape) < 0.5, rng.choice([low, high], shape), rng.integers(low, high, shape))


@pytest.mark.parametrize(("rows", "cols"), [(1, 4), (2, 2), (16, 2)])
def test_dense_sums_equal_a_matrix_product_and_the_weight_term(rows, cols):
    rng = np.random.default_rng(rows)
    inputs, weights = extremes(rng, -128, 255, (8, 3, rows)), extremes(rng, -128, 127, (8, 3, cols, rows))
    inputs[0], weights[0], inputs[1], weights[1] = 255, -128, 255, 127
    steps = [
        dict(first=k == 0, last=k == 2, shift=k, weighted=1)
        | numbered("input", inputs[n, k])
        | numbered("weight", weights[n, k].ravel())
        for n, k in np.ndindex(8, 3)
    ]
    each = np.einsum("nkr,nkcr->nck", inputs, weights)
    if rows > 1:
        each += np.einsum("nkcr,nkcr->nck", weights[..., ::2], weights[..., 1::2])
    assert accumulate(replace(TINY, rows=rows, cols=cols), steps) == (each @ [1, 256, 65536]).tolist()


def test_depthwise_columns_multiply_their_own_taps():
    rng = np.random.default_rng(0)
    taps, factors = extremes(rng, -128, 255, (20, 3, 2)), extremes(rng, -256, 255, (20, 2))
    weights = np.zeros((20, 2, 8), int)
    weights[..., :6:2] = extremes(rng, -128, 127, (20, 2, 3))
    weighted = np.arange(20) % 2
    steps = [
        dict(first=1, last=1, weighted=weighted[n])
        | numbered("tap", taps[n].ravel())
        | numbered("factor", factors[n] * (1 - weighted[n]))
        | numbered("weight", weights[n].ravel())
        for n in range(20)
    ]
    expected = np.where(
        weighted[:, None], np.einsum("ntc,nct->nc", taps, weights[..., :6:2]), taps[:, 0] * factors
    )
    assert accumulate(replace(TINY, rows=8, cols=2), steps) == expected.tolist()


@pytest.mark.parametrize("uniform", [0, 1])
def test_the_drain_gives_each_group_its_columns_and_constants(uniform):
    config = replace(TINY, cols=8)
    dut = Drain(config, command(config, group_width=5, tail=2, constant=7, uniform=uniform))
    stage = Stage(dut)
    beats = stage.receive(dut.source, handshake=False)
    places = list(np.ndindex(2, 3, 2))
    sums = [
        dict(tail=group == 2, group_end=pixel == 1, pause=0 if group == 2 else 2)
        | numbered("value", range(10 * index, 10 * index + 8))
        for index, (_, group, pixel) in enumerate(places)
    ]

    def drive():
        yield from pulse(dut.start)
        yield from stage.send(dut.sink, sums, handshake=False)
        yield from idle(5)

    stage.run(drive())
    assert [(values_of(beat, beat["count"], 40), beat["constant"], beat["last"]) for beat in beats] == [
        ([10 * index + c for c in columns], 7 if uniform else 7 + 3 * group + beat, group == 2 or beat == 2)
        for index, (_, group, _) in enumerate(places)
        for beat, columns in enumerate([(0, 1)] if group == 2 else [(0, 1), (2, 3), (4,)])
    ]
