"""Drives one stage under Migen's simulator: random stalls, a handshake monitor and a cycle limit.

Set LITENPU_WAVES to a folder to get a waveform of each simulation.
"""

import os
import random
import re
from pathlib import Path

from migen import passive, run_simulation

from litenpu.cores.hdl import fields
from litenpu.formats.commands import Compute
from litenpu.formats.config import WORD_BYTES, Config

TINY = Config(
    rows=4,
    cols=4,
    lanes=2,
    weight_bytes=1024,
    map_bytes=1024,
    constant_entries=16,
    segment_entries=64,
    tables=2,
    pool_slots=16,
)


def command(config=TINY, **values):
    """The signals of a COMPUTE command that holds still."""
    return constant(Compute(**values), config)


def constant(record, config):
    signals = fields(record.layout(config))
    for name, value in vars(record).items():
        signal = getattr(signals, name)
        signal.reset.value = int(value) % (1 << len(signal))
    return signals


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def numbered(name, values):
    return {f"{name}{index}": int(value) for index, value in enumerate(values)}


def values_of(item, count, bits=16):
    return [signed(item[f"value{index}"], bits) for index in range(count)]


def idle(cycles):
    for _ in range(cycles):
        yield


def pulse(signal):
    yield signal.eq(1)
    yield
    yield signal.eq(0)


def until(signal):
    while not (yield signal):
        yield


class Stage:
    """One simulation. `receive` and `background` add processes; `run` ends when its own have."""

    def __init__(self, dut, seed=0, stalls=0.3):
        self.dut, self.random, self.stalls = dut, random.Random(seed), stalls
        self.processes, self.cycle = [], 0

    def stalled(self):
        return self.random.random() < self.stalls

    def send(self, port, items, handshake=True):
        """Offer each dictionary of fields after a random pause. `pause` in one is a least pause after it."""
        for item in items:
            while self.stalled():
                yield
            for name, value in item.items():
                if name != "pause":
                    yield getattr(port, name).eq(int(value))
            yield port.valid.eq(1)
            yield
            if handshake:
                yield from until(port.ready)
            yield port.valid.eq(0)
            yield from idle(item.get("pause", 0))

    def fill(self, port, data, address=0):
        """Load whole DMA words into an on-chip memory."""
        words = [
            {
                "address": address + at,
                "data": int.from_bytes(data[at : at + WORD_BYTES], "little"),
                "mask": 0xFF,
            }
            for at in range(0, len(data), WORD_BYTES)
        ]
        yield from self.send(port, words, handshake=False)
        yield from idle(4)

    def receive(self, port, handshake=True):
        """The list that will hold what leaves `port`, each item with its `cycle`."""
        names = ["first", "last", *(name for name, *_ in port.description.payload_layout)]
        items = []

        def monitor():
            waiting = None
            while True:
                item = None
                if (yield port.valid):
                    item = dict(zip(names, (yield [getattr(port, name) for name in names]), strict=True))
                assert waiting is None or item == waiting, "an offer changed before it was taken"
                taken = item and (not handshake or (yield port.ready))
                waiting = None if taken else item
                if taken:
                    items.append({**item, "cycle": self.cycle})
                yield port.ready.eq(not self.stalled())
                yield

        self.background(monitor)
        return items

    def background(self, process):
        self.processes.append(passive(process)())

    def wait_for(self, items, count):
        """Until there are `count` items, and then long enough for any surplus to show."""
        while len(items) < count:
            yield
        yield from idle(20)

    def run(self, *processes, limit=20_000):
        def clock():
            for self.cycle in range(limit):
                yield
            raise AssertionError(f"not finished after {limit} cycles")

        waves = os.environ.get("LITENPU_WAVES")
        name = re.sub(r"\W+", "_", os.environ.get("PYTEST_CURRENT_TEST", ""))
        generators = [passive(clock)(), *self.processes, *processes]
        run_simulation(self.dut, generators, vcd_name=waves and str(Path(waves, f"{name}.vcd")))
