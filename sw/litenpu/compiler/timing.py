"""The cost model: how long a core takes over a program, without running it.

The compiler makes its choices with it, and `estimate` reports it. Times are in array cycles.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from litenpu.formats.boards import Board
from litenpu.formats.commands import Compute, Load
from litenpu.formats.config import FUNCTION_GAP, POOL_GAP, WORD_BYTES, Config

COMMAND_GAP = 55
"""From one COMPUTE's last step to the first step of the next."""

WRITE_DRAIN = 20
"""What a COMPUTE that writes to DRAM adds to that."""

DRAM_LATENCY = 40

PORT_TURN = 256
"""System cycles for which reads may keep the DRAM port while writes wait."""

PROGRAM_AHEAD = 512
"""Bytes of a program that the core fetches ahead, and so before its first load."""

ROW_CYCLES = 4
"""Fewest cycles that a LOAD spends on a row."""

RING_ROW_GAP = 2
"""Idle cycles before each row of sums that reads a ring."""


@dataclass(frozen=True)
class Dram:
    """What a kind of DRAM costs beyond its bandwidth, as measured on the simulated SoCs."""

    page_bytes: int
    miss_cycles: float
    """For each page that strided writes open."""
    turning: float
    """The share by which reads slow down while there are writes between them."""
    cpu_slowdown: float


SDR, DDR3 = Dram(1024, 4, 0.08, 1.0), Dram(2048, 10, 0.15, 1.2)


def dram_of(board: Board) -> Dram:
    return DDR3 if board.port_bits > 32 else SDR


@dataclass(frozen=True)
class Transfer:
    """The cost of a LOAD. `ring_rows` is 0 unless it fills a ring."""

    size: int
    cycles: float
    rows: int
    ring_rows: int
    background: bool


@dataclass(frozen=True)
class Work:
    """The cost of a COMPUTE that never has to wait."""

    steps: int
    cycles: float
    overhead: float
    write_bytes: int
    write_cycles: float
    rows: int
    row_stride: int
    span: int
    first_rows: int
    """Input rows that the first row of sums needs."""


def bandwidth(board: Board) -> float:
    """Bytes that the DMA moves in a cycle."""
    return min(WORD_BYTES, board.dram_bytes_per_cycle)


def _moved(unit: int, address: int, size: int, *pitches: int) -> float:
    """Bytes in the whole units that a piece touches, on average over all places that `pitches` lead to."""
    grain = math.gcd(unit, *pitches)
    starts = range(address % grain, unit, grain)
    return unit * sum(-(-(start + size) // unit) for start in starts) / len(starts)


def transfer(load: Load, board: Board) -> Transfer:
    rows = load.rows
    row = load.address, load.length, load.pitch
    size = round(rows * _moved(WORD_BYTES, *row))
    moved = rows * _moved(max(WORD_BYTES, board.port_bits // 8), *row)
    cycles = max(moved / bandwidth(board), rows * ROW_CYCLES)
    return Transfer(size, cycles, rows, load.ring_rows, load.background)


def work(command: Compute, steps: Sequence[int], board: Board) -> Work:
    """`steps` is the length of a sum, for each group or for all of them."""
    rows, groups, width = command.rows, command.groups, command.group_width
    lengths = list(steps) * (groups // len(steps))
    row_cycles = _group_cycles(command, lengths[-1], command.tail, board.config)
    row_cycles += sum(
        count * _group_cycles(command, length, width, board.config)
        for length, count in Counter(lengths[:-1]).items()
    )
    row_cycles += RING_ROW_GAP if command.ring_bytes else 0
    row_cycles += groups * FUNCTION_GAP if command.function else 0
    write_bytes, write_cycles = _writes(command, board)
    overhead = COMMAND_GAP + (WRITE_DRAIN if write_bytes else 0)
    return Work(
        rows * command.pixels * sum(lengths),
        rows * row_cycles + overhead,
        overhead,
        write_bytes,
        write_cycles,
        rows,
        command.row_stride,
        command.span,
        max(0, command.top + command.span),
    )


def _writes(command: Compute, board: Board) -> tuple[int, float]:
    """The bytes that a COMPUTE writes to DRAM, and the cycles for which that takes the port."""
    if not command.to_dram or command.hold:
        return 0, 0.0
    if command.function:
        lines, size = command.rows * command.pixels, command.out_pixels * command.out_pixel_step
        touched = _moved(
            board.port_bits // 8, command.address, size, command.out_row_step, command.out_group_step
        )
        return lines * size, lines * min(touched, max(size, command.out_group_step or touched)) / bandwidth(
            board
        )
    pixels = command.rows // command.pool_height * command.out_pixels
    whole, tail = command.group_width << command.wide_output, command.tail << command.wide_output
    groups, step, dram = command.groups, command.out_pixel_step, dram_of(board)
    pitches = command.out_row_step, command.out_group_step, step

    def moved(size: int) -> float:
        touched = _moved(board.port_bits // 8, command.address, size, *pitches)
        return min(touched, max(size, step)) if step and groups == 1 else touched  # Neighbours share a word.

    misses = groups * min(1, step / dram.page_bytes) if step > whole else 0
    pieces = (groups - 1) * -(-whole // WORD_BYTES) + -(-tail // WORD_BYTES)
    cycles = max(
        pieces, ((groups - 1) * moved(whole) + moved(tail)) / bandwidth(board) + misses * dram.miss_cycles
    )
    return pixels * ((groups - 1) * whole + tail), pixels * cycles


def _group_cycles(command: Compute, steps: int, columns: int, config: Config) -> int:
    drain = max(-(-columns // config.lanes), POOL_GAP if command.pool else 1)
    if command.each:
        return command.pixels * steps * drain
    return (command.pixels - command.warmup) * max(steps, drain) + command.warmup * steps


class _Queue:
    """Unfinished loads, as the `cycles` for which they still need the DRAM."""

    def __init__(self) -> None:
        self._ends, self._done = [0.0], 0.0

    @property
    def cycles(self) -> float:
        return self._ends[-1] - self._done

    def add(self, cycles: float) -> None:
        self._ends.append(self._ends[-1] + cycles)

    def run(self, cycles: float) -> float:
        """Let it have the DRAM for up to so long. Gives what it used."""
        before, self._done = self._done, min(self._done + max(0.0, cycles), self._ends[-1])
        return self._done - before

    def await_all_but(self, count: int) -> float:
        before, self._done = self._done, max(self._done, self._ends[max(0, len(self._ends) - 1 - count)])
        return self._done - before


class Timeline:
    """Takes a program's commands in order. `ends` holds the cycle at which each COMPUTE finishes.

    A COMPUTE shares DRAM with the loads after it, so its end is settled only when something waits for it.
    """

    def __init__(self, board: Board, program_bytes: int | None = None) -> None:
        """Without `program_bytes`, the commands are taken to lie in the middle of a long program."""
        self.ends: list[float] = []
        self._rate, self._turning = bandwidth(board), dram_of(board).turning
        self._turn = PORT_TURN * board.array_mhz / board.system_mhz
        ahead = min(program_bytes or 0, PROGRAM_AHEAD)
        self._unfetched = math.inf if program_bytes is None else program_bytes - ahead
        self._now = ahead / self._rate
        self._queue, self._backlog = _Queue(), _Queue()
        self._fetching = 0.0
        self._running: Work | None = None
        self._ring: Transfer | None = None

    def load(self, transfer: Transfer, barrier: bool = False) -> None:
        self._fetch(Load.SIZE)
        if barrier or transfer.ring_rows:
            self._settle()
        if transfer.ring_rows:
            self._ring = transfer
        else:
            latency = 0 if self._queue.cycles or self._backlog.cycles else DRAM_LATENCY
            (self._backlog if transfer.background else self._queue).add(transfer.cycles + latency)

    def compute(self, work: Work, wait: int = 0, backlog: int = 0) -> None:
        self._fetch(Compute.SIZE)
        self._settle()
        refilling = self._backlog.await_all_but(backlog)
        self._now += refilling + self._queue.await_all_but(0 if self._ring or refilling else wait)
        self._running = work

    def finish(self) -> float:
        """The cycle at which the program ends."""
        self._settle()
        return self._now + self._queue.cycles + self._backlog.cycles

    def _fetch(self, size: int) -> None:
        self._fetching += max(0, min(size, self._unfetched)) / self._rate
        self._unfetched -= size

    def _settle(self) -> None:
        work, fetching = self._running, self._fetching
        self._running, self._fetching = None, 0.0
        if work is None:
            self._now += fetching
            return
        traffic = fetching + work.write_cycles
        if self._ring:
            traffic += self._ring.cycles * (1 + self._turning * (work.write_bytes > 0))
            last_row = work.cycles / work.rows
            exposed = DRAM_LATENCY + max(0.0, last_row - work.write_cycles / work.rows)
            duration = max(_ring_cycles(work, self._ring), traffic + exposed)
            idle = duration - traffic
            behind = min(idle, last_row)  # The ring holds up the loads behind it.
            self._ring = None
        else:
            turns = work.write_cycles + self._turn if work.write_bytes else 0.0
            reading = min(self._queue.cycles, turns)
            traffic += reading * self._turning
            duration = max(work.cycles, traffic + reading)
            idle = behind = duration - traffic
        self._now += duration
        self.ends.append(self._now)
        self._backlog.run(idle - self._queue.run(behind))


def _ring_cycles(work: Work, ring: Transfer) -> float:
    """Filling the first window, then the rows of sums, which wait for the rows that had no spare slot."""
    row_load = ring.cycles / ring.rows
    spare = ring.ring_rows - work.span
    stall = 0.0
    if ring.ring_rows < ring.rows and spare < work.row_stride:
        stall = DRAM_LATENCY + (work.row_stride - spare) * row_load
    elif ring.ring_rows < ring.rows:
        slack = spare // work.row_stride * work.cycles / work.rows
        stall = max(0.0, DRAM_LATENCY + work.row_stride * row_load - slack) / (spare // work.row_stride + 1)
    return DRAM_LATENCY + min(work.first_rows, ring.rows) * row_load + work.cycles + (work.rows - 1) * stall
