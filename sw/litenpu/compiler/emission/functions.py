"""How the COMPUTE of a layer with a function differs from any other, and what it loads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from litenpu.compiler.layers import Function, Layer
from litenpu.compiler.plan import Run
from litenpu.formats.commands import Compute
from litenpu.formats.config import Config
from litenpu.formats.functions import pack_instruction


def pack_program(function: Function, config: Config) -> bytes:
    return b"".join(
        pack_instruction(op.instruction, op.first, op.second, config) for op in function.operations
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
