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

COMMAND_GAP = 60
"""From one COMPUTE's last step to the first step of the next."""

FUNCTION_DRAIN, WRITE_DRAIN = -18, 20
"""What a function, in place of its last pause, and a COMPUTE that writes to DRAM add to that."""

WRITE_QUEUE = 448
"""Pieces of results that can wait for the DRAM before the array has to."""

DRAM_LATENCY = 45

PORT_TURN = 256
"""System cycles for which reads may keep the DRAM port while writes wait."""

BURST_BYTES, BACKGROUND_BYTES, FOREGROUND_BYTES = 128, 512, 1536
"""A background load's burst, and what each queue keeps under way."""

PROGRAM_AHEAD = 512
"""Bytes of a program that the core fetches ahead, and so before its first load."""

LOAD_DISPATCH, COMPUTE_DISPATCH = 8, 14
"""Cycles that the sequencer spends on a command."""

MERGE_CYCLES = 16
"""System cycles to read a word of the DRAM before a part of it is written."""

ROW_CYCLES = 4
"""Fewest cycles that a LOAD spends on a row."""


@dataclass(frozen=True)
class Dram:
    """What a kind of DRAM costs beyond its bandwidth, as measured on the simulated SoCs."""

    page_bytes: int
    miss_cycles: float
    """System cycles for each page that strided writes open. Reads take half as long."""
    turning: float
    """The share by which reads slow down while there are writes between them."""
    cpu_slowdown: float


SDR, DDR3 = Dram(1024, 7, 0.08, 1.0), Dram(2048, 7.5, 0.15, 1.2)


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
    write_pieces: int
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


def _merge_cycles(board: Board, address: int, size: int, *pitches: int) -> float:
    """What a piece costs where the DRAM has no byte masks, and each word that it partly fills is read."""
    if board.byte_masks:
        return 0
    unit = board.port_bits // 8
    grain = math.gcd(unit, *pitches)
    starts = range(address % grain, unit, grain)
    words = sum(len({end // unit for end in (start, start + size) if end % unit}) for start in starts)
    return words / len(starts) * MERGE_CYCLES * board.array_mhz / board.system_mhz


def _miss_cycles(distance: int, board: Board) -> float:
    """What a jump of so many bytes costs, on average."""
    dram = dram_of(board)
    return min(1, max(0, distance) / dram.page_bytes) * dram.miss_cycles * board.array_mhz / board.system_mhz


def transfer(load: Load, board: Board) -> Transfer:
    rows = load.rows
    row = load.address, load.length, load.pitch
    size = round(rows * _moved(WORD_BYTES, *row))
    moved = rows * _moved(max(WORD_BYTES, board.port_bits // 8), *row)
    misses = (rows - 1) * _miss_cycles(load.pitch - load.length, board) / 2
    cycles = max(moved / bandwidth(board) + misses, rows * ROW_CYCLES)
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
    row_cycles += groups * FUNCTION_GAP if command.function else 0
    write_bytes, write_cycles, pieces = _writes(command, board)
    overhead = COMMAND_GAP + FUNCTION_DRAIN * command.function + (WRITE_DRAIN if write_bytes else 0)
    return Work(
        rows * command.pixels * sum(lengths),
        rows * row_cycles + overhead,
        overhead,
        write_bytes,
        write_cycles,
        pieces,
        rows,
        command.row_stride,
        command.span,
        max(0, command.top + command.span),
    )


def _writes(command: Compute, board: Board) -> tuple[int, float, int]:
    """The bytes that a COMPUTE writes to DRAM, the cycles for which that takes the port, and its pieces."""
    if not command.to_dram or command.hold:
        return 0, 0.0, 0
    if command.function:
        lines, size = command.rows * command.pixels, command.out_pixels * command.out_pixel_step
        touched = _moved(
            board.port_bits // 8, command.address, size, command.out_row_step, command.out_group_step
        )
        cycles = min(touched, max(size, command.out_group_step or touched)) / bandwidth(board)
        element = command.out_pixel_step
        cycles += command.out_pixels * _merge_cycles(board, command.address, element, element)
        return lines * size, lines * cycles, lines * command.out_pixels
    pixels = command.rows // command.pool_height * command.out_pixels
    whole, tail = command.group_width << command.wide_output, command.tail << command.wide_output
    groups, step = command.groups, command.out_pixel_step
    pitches = command.out_row_step, command.out_group_step, step

    def moved(size: int) -> float:
        touched = _moved(board.port_bits // 8, command.address, size, *pitches)
        return min(touched, max(size, step)) if step and groups == 1 else touched  # Neighbours share a word.

    misses = groups * _miss_cycles(step, board) if step > whole else 0.0
    for size, count in (whole, groups - 1), (tail, 1):
        misses += count * _merge_cycles(board, command.address, size, *pitches)
    pieces = (groups - 1) * -(-whole // WORD_BYTES) + -(-tail // WORD_BYTES)
    cycles = max(pieces, ((groups - 1) * moved(whole) + moved(tail)) / bandwidth(board) + misses)
    return pixels * ((groups - 1) * whole + tail), pixels * cycles, pixels * pieces


def _group_cycles(command: Compute, steps: int, columns: int, config: Config) -> int:
    drain = max(-(-columns // config.lanes), POOL_GAP if command.pool else 1)
    if command.each:
        return command.pixels * steps * drain
    first = max((command.warmup + 1) * steps, drain)
    return first + (command.pixels - command.warmup - 1) * max(steps, drain)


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
        self._rate, self._dram = bandwidth(board), dram_of(board)
        self._turn = PORT_TURN * board.array_mhz / board.system_mhz
        ahead = min(program_bytes or 0, PROGRAM_AHEAD)
        self._unfetched = math.inf if program_bytes is None else program_bytes - ahead
        self._now = ahead / self._rate
        self._queue, self._backlog = _Queue(), _Queue()
        self._fetching = self._dispatching = 0.0
        self._running: Work | None = None
        self._ring: Transfer | None = None
        self._ring_delay = self._ring_lead = 0.0

    def load(self, transfer: Transfer, barrier: bool = False) -> None:
        self._fetch(Load.SIZE, LOAD_DISPATCH)
        if barrier or transfer.ring_rows:
            self._settle()
        waiting = self._queue.cycles
        delay = 0.0 if waiting or self._backlog.cycles else DRAM_LATENCY
        if transfer.background:
            self._backlog.add(transfer.cycles + delay)
            return
        # The background's bursts that are under way go first, and one slips in between two other loads.
        delay += self._backlog.run((BURST_BYTES if waiting else BACKGROUND_BYTES) / self._rate)
        if transfer.ring_rows:
            self._ring, self._ring_delay = transfer, delay
        else:
            self._queue.add(transfer.cycles + delay)

    def compute(self, work: Work, wait: int = 0, backlog: int = 0) -> None:
        self._fetch(Compute.SIZE, COMPUTE_DISPATCH)
        self._settle()
        refilling = self._backlog.await_all_but(backlog)
        self._now += refilling + self._queue.await_all_but(0 if self._ring or refilling else wait)
        if ring := self._ring:
            rows = min(ring.rows, ring.ring_rows if refilling else work.first_rows)
            self._ring_lead = rows * ring.cycles / ring.rows
            self._now += self._ring_delay + self._ring_lead
        self._running = work

    def finish(self) -> float:
        """The cycle at which the program ends."""
        self._settle()
        return self._now + self._queue.cycles + self._backlog.cycles

    def _fetch(self, size: int, cycles: int) -> None:
        self._fetching += max(0, min(size, self._unfetched)) / self._rate
        self._unfetched -= size
        self._dispatching += cycles

    def _settle(self) -> None:
        work, fetching, dispatching = self._running, self._fetching, self._dispatching
        self._running, self._fetching, self._dispatching = None, 0.0, 0.0
        if work is None:
            self._now += max(fetching, dispatching * (not self._queue.cycles + self._backlog.cycles))
            return
        traffic, turning = fetching + work.write_cycles, self._turning(work)
        if ring := self._ring:
            traffic += (ring.cycles - self._ring_lead) * (1 + turning)
            last_row = work.cycles / work.rows
            early = -(-max(0, ring.rows - work.first_rows) // max(1, work.row_stride))
            exposed = max(1, work.rows - early) * max(0.0, last_row - work.write_cycles / work.rows)
            duration = max(_ring_cycles(work, ring), traffic + exposed)
            behind = last_row  # The ring holds up the loads behind it.
            self._ring = None
        else:
            duration = behind = max(work.cycles, self._writing(work, fetching), dispatching)
        self._now += duration
        self.ends.append(self._now)
        idle = (duration - traffic) / (1 + turning)
        self._backlog.run(idle - self._queue.run(min(idle, behind)))

    def _turning(self, work: Work) -> float:
        """The share by which a COMPUTE's writes slow down the reads between them."""
        return self._dram.turning if work.write_bytes else 0.0

    def _writing(self, work: Work, fetching: float) -> float:
        """Cycles until a COMPUTE has written. Loads have every other turn until the array waits for that."""
        if not work.write_bytes:
            return fetching
        pending = self._queue.cycles + self._backlog.cycles
        under_way = (FOREGROUND_BYTES if self._queue.cycles else BACKGROUND_BYTES) / self._rate
        excess = work.write_cycles - work.cycles / 2
        room = work.write_cycles * WRITE_QUEUE / work.write_pieces
        sharing = work.cycles * (room / excess if excess > room else 1)
        reading = min(pending, sharing / 2 + under_way, work.write_cycles + self._turn)
        last_turn = min(under_way, self._turn) * 0.75 if pending > work.cycles - work.write_cycles else 0.0
        writing = work.write_cycles + fetching + max(work.overhead, reading * (1 + self._turning(work)))
        return max(writing, work.cycles + last_turn)


def _ring_cycles(work: Work, ring: Transfer) -> float:
    """The rows of sums from the first on, which wait for the input rows that had no spare slot."""
    row_load = ring.cycles / ring.rows
    spare = ring.ring_rows - work.span
    stall = 0.0
    if ring.ring_rows < ring.rows and spare < work.row_stride:
        stall = DRAM_LATENCY + (work.row_stride - spare) * row_load
    elif ring.ring_rows < ring.rows:
        slack = spare // work.row_stride * work.cycles / work.rows
        stall = max(0.0, DRAM_LATENCY + work.row_stride * row_load - slack) / (spare // work.row_stride + 1)
    return work.cycles + (work.rows - 1) * stall
