"""What a board's SoC takes of an ECP5 FPGA, from its configuration alone, and which arrays fit."""

from operator import le

from msgspec.structs import astuple

from litenpu.formats.boards import BOARDS, Board
from litenpu.formats.commands import ACCUMULATOR_BITS, CONSTANT, TABLE_BYTES, Segment
from litenpu.formats.config import WORD_BYTES, Config
from litenpu.formats.functions import REGISTER_BITS
from litenpu.formats.parts import Chip

_AROUND_THE_CORE = {"SDR": (19, 5200), "DDR3": (21, 9000), "ethernet": (6, 7900), "whole words": (0, 600)}
"""Block RAMs and LUTs. A DRAM's include the CPU, the firmware's memories, the UART and the DMA's buffers."""

_LUTS = {
    "fixed": 11_450,
    "multiplier": 70,
    "column": 180,
    "lane": 1030,
    "fetched byte": 100,
    "function unit": 5000,
}
"""Fitted to nextpnr's counts for the three boards."""

_RAM_SHAPES = ((1, 16384), (2, 8192), (4, 4096), (9, 2048), (18, 1024), (36, 512))


def resources(board: Board) -> Chip:
    config, dram = board.config, board.parts.dram
    present = {dram.kind: True, "ethernet": board.parts.ethernet, "whole words": not dram.byte_masks}
    around = [_AROUND_THE_CORE[name] for name in present if present[name]]
    other_rams, other_luts = map(sum, zip(*around, strict=True))
    # One column of multipliers serves all outputs. A lane takes four, and one more for the pool's average.
    multipliers = config.pairs * (config.cols + (config.rows > 1))
    counts = {
        "fixed": 1,
        "multiplier": multipliers,
        "column": config.cols,
        "lane": config.lanes,
        "fetched byte": config.fetch_bytes,
        "function unit": config.has_functions,
    }
    luts = sum(_LUTS[name] * count for name, count in counts.items())
    return Chip(multipliers + 5 * config.lanes, other_rams + _block_rams(config), other_luts + luts)


def _block_rams(config: Config) -> int:
    slices = max(1, config.macs // WORD_BYTES)
    whole, rest = divmod(ACCUMULATOR_BITS * config.lanes, REGISTER_BITS)
    memories = (  # copies, bits, depth
        (slices, 8 * WORD_BYTES, config.weight_bytes // WORD_BYTES // slices),
        (config.fetch_bytes, 8, config.map_bytes // config.fetch_bytes),
        (config.lanes, CONSTANT.bits, config.constant_entries),
        (1, Segment.layout(config).bits, config.segment_entries),
        (config.lanes, 32, config.tables * TABLE_BYTES // WORD_BYTES),
        (whole, REGISTER_BITS, config.pool_slots),
        (1, rest, config.pool_slots),
    )
    return sum(
        copies * min(-(-bits // width) * -(-depth // words) for width, words in _RAM_SHAPES)
        for copies, bits, depth in memories
    )


def fits(board: Board) -> bool:
    return all(map(le, astuple(resources(board)), astuple(board.parts.chip)))


def verdict(board: Board) -> str:
    """Whether the array fits, as a sentence or two that also name the best one that does."""
    config, best = board.config, best_array(board)
    elsewhere = (each.with_array(config.rows, config.cols) for each in BOARDS.values())
    outcome = (
        "fits" if fits(board) else "does not fit" if any(map(fits, elsewhere)) else "fits none of the boards"
    )
    advice = f"The best that fits {board.name} is {best.config.array}." if best else "Nor does any other."
    return f"The {config.array} array {outcome}. {advice}"


def best_array(board: Board) -> Board | None:
    """The board with the largest array that fits. Among equals, more rows leave the lanes less to do."""
    sizes = [(1 << rows, 1 << cols) for rows in range(5) for cols in range(1, 5) if rows + cols >= 2]
    boards = (board.with_array(*size) for size in sizes)
    return max(filter(fits, boards), key=lambda each: (each.config.macs, each.config.rows), default=None)
