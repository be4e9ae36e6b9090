"""Shows that a program gives the same result under any timing that the command format allows.

A load may run at any time from its dispatch until a `wait` or a `backlog` forces it to have finished. So it
must share no byte with any COMPUTE or any load of the other queue that can run in that span, unless both only
read it.
"""

from dataclasses import dataclass

import numpy as np

from litenpu.emulator import Emulator, functions, output_stage
from litenpu.emulator.core import Core
from litenpu.formats.commands import CONSTANT, TABLE_BYTES, Operand, Region, Segment, Target
from litenpu.formats.config import MAX_DELAY


@dataclass
class Footprint:
    """Byte addresses by space, which is a Target or a (Region,)."""

    reads: dict
    writes: dict

    def clash(self, other):
        pairs = ((self.writes, other.reads), (self.reads, other.writes), (self.writes, other.writes))
        return next(
            (s for a, b in pairs for s in a.keys() & b.keys() if np.isin(a[s], b[s], kind="table").any()),
            None,
        )


def _rows(start, pitch, rows, length):
    return (start + np.arange(rows)[:, None] * pitch + np.arange(length)).ravel()


class CheckedCore(Core):
    def run(self, regions, offset, size):
        self.running, self.unfinished, self.backlog, self.ring = None, [], [], None
        self.checked_queues = set()
        super().run(regions, offset, size)

    def load(self, load, regions):
        assert self.ring is None, "a RING is not the last load before its COMPUTE"
        super().load(load, regions)
        self.checked_queues |= {load.background} if load.checked else set()
        assert len(self.checked_queues) <= 1, "the data CRC depends on the timing"
        own, other = (self.backlog, self.unfinished) if load.background else (self.unfinished, self.backlog)
        is_ring = load.target == Target.RING
        if load.barrier or is_ring:
            self.running = None
        if load.target == Target.NONE:
            own.append(Footprint({}, {}))
            return
        target = Target.MAP if is_ring else Target(load.target)
        rows = min(load.rows, load.ring_rows) if is_ring else load.rows
        written = _rows(load.destination, load.destination_pitch, rows, load.length)
        assert written.max() < len(self.memories[target]), f"a load runs past the end of {target.name}"
        if target != Target.MAP:
            assert not (load.address | load.length | load.destination) % 8, "a load is not aligned"
        read = _rows(load.address, load.pitch, load.rows, load.length)
        footprint = Footprint(
            {} if load.region == Region.IMAGE else {(load.region,): read}, {target: written}
        )
        if self.running is not None:
            assert footprint.clash(self.running) is None, "a load races with the COMPUTE before it"
        self.ring = load if is_ring else None
        assert all(footprint.clash(each) is None for each in other), (
            "a load races with one of the other queue"
        )
        own.append(footprint)

    def compute(self, command, regions):
        assert bool(command.span) == (self.ring is not None), "a RING and its COMPUTE do not pair up"
        self.unfinished = self.unfinished[-command.wait :] if command.wait else []
        self.backlog = self.backlog[-command.backlog :] if command.backlog else []
        self.running = footprint = self._footprint(command)
        if self.ring is not None:
            assert command.wait >= 1, "a COMPUTE waits for its own ring to finish"
            filled = self.unfinished.pop()
            assert filled.clash(Footprint({}, footprint.writes)) is None, (
                "a COMPUTE writes to its ring or source"
            )
        for load in self.unfinished + self.backlog:
            assert load.clash(footprint) is None, "a COMPUTE races with a load that it does not wait for"
        assert Footprint(footprint.reads, {}).clash(Footprint({}, footprint.writes)) is None, (
            "reads its output"
        )
        self.ring = None
        super().compute(command, regions)

    def _footprint(self, command):
        config, walk = self.config, self.walk(command)
        steps = walk.steps
        segments = command.segments + (command.groups - 1) * command.segment_step
        assert command.segment + segments <= config.segment_entries
        words = walk.words[
            np.broadcast_to((steps.operand == Operand.WEIGHTS) & (steps.real == 1), walk.words.shape)
        ]
        reads = {
            Target.MAP: self._inputs(command, walk),
            Target.SEGMENTS: _rows(command.segment * Segment.SIZE, 0, 1, segments * Segment.SIZE),
            Target.WEIGHTS: (np.unique(words)[:, None] * config.macs + np.arange(config.macs)).ravel(),
        }
        written_space = (command.region,) if command.to_dram else Target.MAP
        if command.hold:
            sums = command.rows * command.groups * (command.pixels - command.warmup)
            assert sums * -(-command.group_width // config.lanes) <= config.pool_slots, "the slots overflow"
            return Footprint(reads, {})
        if command.function:
            entry = config.lanes * CONSTANT.size
            reads[Target.CONSTANTS] = _rows(command.constant * entry, 0, 1, command.groups * entry)
            reads[Target.TABLES] = functions.table_bytes(walk, self.memories)
            rows = _rows(command.address, command.out_row_step, command.rows, 1)
            line = _rows(
                0, command.out_group_step, command.pixels, command.out_pixels * command.out_pixel_step
            )
            return Footprint(reads, {written_space: (rows[:, None] + line).ravel()})
        constants = output_stage.constant_indices(command, config).ravel()
        reads[Target.CONSTANTS] = (
            constants[: len(constants) - command.group_width + command.tail] * CONSTANT.size
        )
        if command.lookup or command.two_sided:
            reads[Target.TABLES] = _rows(command.table * TABLE_BYTES, 0, 1, TABLE_BYTES)
        if command.pool and command.pool_height > 1:
            slots = command.groups * command.out_pixels * -(-command.group_width // config.lanes)
            assert slots <= config.pool_slots, "the pool memory overflows"
        written = output_stage.addresses(command)[0].ravel()
        return Footprint(reads, {written_space: written})

    def _inputs(self, command, walk):
        """The map bytes on which some result depends."""
        weights = walk.weights(self.memories[Target.WEIGHTS]) != 0
        weights[-1, :, command.tail :] = False
        weights &= walk.steps.real[..., None, None] == 1
        shape = (command.groups, command.pixels, weights.shape[1], len(walk.element_offsets))
        matters = np.zeros(shape, bool)
        if command.depthwise:
            for tap in range(self.config.taps):
                if weights[..., tap].any():
                    assert tap == 0 or (tap <= command.warmup and command.delay == shape[2] <= MAX_DELAY)
                    matters[:, command.warmup - tap : command.pixels - tap] |= weights[:, None, :, :, tap]
            product = walk.steps.operand == Operand.PREVIOUS
            matters |= (product | np.roll(product, -1, axis=1))[:, None, :, None]
            matters[-1, :, :, command.tail :] = False
        else:
            matters |= weights.any(axis=2)[:, None]
        assert not matters[..., self.config.fetch_bytes >> command.wide_input :].any(), "undefined elements"
        used = np.zeros(self.config.map_bytes, bool)
        for rows in walk.row_batches():
            real = matters & ~walk.padding(rows)
            addresses = (walk.addresses(rows)[..., None] + walk.element_offsets) % len(used)
            if self.ring is not None:
                self._check_ring(command, walk, rows, addresses, real)
            used[np.broadcast_to(addresses, real.shape)[real]] = True
        return np.flatnonzero(used)

    def _check_ring(self, command, walk, rows, addresses, real):
        """Every byte read lies in its row's slot, and that row has arrived and has not been freed."""
        ring = self.ring
        assert ring.rows == command.height and walk.steps.row.max() < command.span <= ring.ring_rows
        slots = ring.destination + walk.rows[rows] % ring.ring_rows * ring.destination_pitch
        columns = walk.columns[..., None] + walk.element_offsets
        assert ((slots[:, :, None, :, None] + columns == addresses) & (columns < ring.length) | ~real).all()


def checked_emulator(board):
    """An emulator that asserts the absence of races, with noise in its memories."""
    emulator = Emulator(board)
    emulator._core = core = CheckedCore(board.config)
    rng = np.random.default_rng(0)
    for memory in core.memories.values():
        memory[:] = rng.bytes(len(memory))
    return emulator
