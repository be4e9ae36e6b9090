import itertools
import random

import pytest

from litenpu.cores.array.window import WindowReader
from litenpu.formats.commands import Compute, Segment
from tests.cores.kit import TINY, Stage, command, idle, pulse


def loop_nest(c, segments):
    """(address, column, row is padding, weight word, first, last) of each step."""
    for y, g, x in itertools.product(range(c.rows), range(c.groups), range(c.pixels)):
        steps = [(s, k) for s in segments[g * c.segment_step :][: c.segments] for k in range(s.count)]
        for index, (s, k) in enumerate(steps):
            column = c.left + x * c.pixel_step + g * c.group_step + s.column + k * c.step
            yield (
                (c.source + y * c.row_step + s.row_offset + column) % TINY.map_bytes,
                column % 2 ** Compute.layout(TINY)["left"].bits,
                not 0 <= c.top + y * c.row_stride + s.row < c.height,
                c.weight + g * c.weight_step + s.weight + k,
                index == 0,
                index == len(steps) - 1 and x >= c.warmup,
            )


def walk(values, segments, stalls):
    dut = WindowReader(TINY, command(**values))
    stage = Stage(dut, stalls=stalls)
    steps = stage.receive(dut.source)
    expected = list(loop_nest(Compute(**values), segments))

    def drive():
        yield from stage.fill(dut.fill, b"".join(segment.pack(TINY) for segment in segments))
        yield from pulse(dut.walker.start)
        yield from stage.wait_for(steps, len(expected))
        assert not (yield dut.busy)

    stage.run(drive())
    return steps, expected


def random_walk(seed):
    pick = random.Random(seed).randint
    values = {name: pick(1, 3) for name in ("rows", "groups", "pixels", "segments", "row_stride", "height")}
    values |= {name: pick(0, 20) for name in ("step", "group_step", "pixel_step", "weight", "weight_step")}
    values |= dict(
        source=pick(0, TINY.map_bytes - 1), row_step=pick(0, 999), left=pick(-9, 9), top=pick(-2, 1)
    )
    values |= dict(segment_step=values["segments"] * pick(0, 1), warmup=pick(0, values["pixels"] - 1))
    segments = [
        Segment(
            row=pick(0, 2), row_offset=pick(0, 999), column=pick(0, 99), count=pick(1, 3), weight=pick(0, 20)
        )
        for _ in range(9)
    ]
    return values, segments


@pytest.mark.parametrize("seed", range(6))
def test_steps_follow_the_loop_nest(seed):
    steps, expected = walk(*random_walk(seed), stalls=0.4)
    names = ("column", "outside", "weight", "first", "last")
    assert [
        ((s["base"] + s["column"]) % TINY.map_bytes, *(s[name] for name in names)) for s in steps
    ] == expected


def test_no_cycle_is_lost_between_segments_pixels_groups_or_rows():
    values, segments = random_walk(0)
    steps, _ = walk(values | dict(rows=3, groups=2, pixels=2), segments, stalls=0)
    assert steps[-1]["cycle"] - steps[0]["cycle"] == len(steps) - 1


@pytest.mark.parametrize("span", [2, 0])
def test_a_ring_wraps_and_with_a_span_is_read_only_as_far_as_it_is_written(span):
    ring = dict(ring_bytes=30, ring_end=130, source=100, row_step=10, span=span, row_stride=1, height=6)
    dut = WindowReader(TINY, command(rows=5, groups=1, pixels=1, segments=2, **ring))
    stage = Stage(dut)
    steps = stage.receive(dut.source)

    def drive():
        yield from stage.fill(dut.fill, Segment().pack(TINY) + Segment(row=1, row_offset=10).pack(TINY))
        yield from pulse(dut.walker.start)
        for written in range(7):
            yield dut.walker.rows_written.eq(written)
            yield from idle(30 if span else 60)
            assert len(steps) == (2 * max(0, written - 1) if span else 10)

    stage.run(drive())
    assert [step["base"] for step in steps] == [100 + (y + dy) % 3 * 10 for y in range(5) for dy in range(2)]
