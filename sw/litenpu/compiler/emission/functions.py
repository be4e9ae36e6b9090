"""How the COMPUTE of a layer with a function differs from any other, and what it loads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from litenpu.compiler.layers import Function, Layer
from litenpu.compiler.plan import Run
from litenpu.formats.commands import COUNT_BITS, Compute
from litenpu.formats.config import Config
from litenpu.formats.functions import pack_instruction


def pack_program(function: Function, config: Config) -> bytes:
    return b"".join(
        pack_instruction(op.instruction, op.first, op.second, config) for op in function.operations
    )


def in_one_row(command: Compute, config: Config) -> Compute:
    """The unit pauses in each row. So rows that abut, in the input and in the output, are joined."""
    rows, pixels = command.rows, command.pixels
    step = command.pixel_step or command.row_step
    out_step = command.out_pixel_step or command.out_row_step
    if (
        rows == 1
        or rows * pixels > config.pool_slots
        or out_step >> COUNT_BITS
        or (command.row_step, command.out_row_step) != (pixels * step, pixels * out_step)
        or 0 < command.ring_end <= command.source + (rows - 1) * command.row_step
    ):
        return command
    width = (rows - 1) * command.row_step + command.width
    return replace(
        command, rows=1, pixels=rows * pixels, width=width, pixel_step=step, out_pixel_step=out_step
    )


def with_function(command: Compute, tile: Layer, runs: Sequence[Run]) -> tuple[Compute, list[int]]:
    """To the planner the program is one group. Here each instruction becomes one, and gets its steps."""
    assert tile.function is not None
    groups, output = len(tile.function.operations), tile.output
    segments = len(runs) // groups
    command = replace(
        command,
        function=True,
        each=True,
        groups=groups,
        segments=segments,
        segment_step=segments if groups > 1 else 0,
        group_width=tile.itemsize,
        tail=tile.itemsize,
        wide_input=False,
        uniform=False,
        wide_output=output.itemsize > 1,
        out_pixels=output.channels,
        out_group_step=command.out_pixel_step,
        out_pixel_step=output.itemsize,
    )
    return command, np.reshape([run.steps for run in runs], (groups, segments)).sum(axis=1).tolist()
