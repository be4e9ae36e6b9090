"""The scheduler's steps, in order."""

import itertools
from collections.abc import Iterator, Sequence

from litenpu.compiler.layers import CpuKernel, Network
from litenpu.compiler.schedule import describe
from litenpu.compiler.schedule.assemble import Assembler
from litenpu.compiler.schedule.operation import Operation
from litenpu.compiler.schedule.placement import Placement, place
from litenpu.compiler.schedule.prepare import Stage, prepare
from litenpu.compiler.schedule.program import Schedule, schedule
from litenpu.compiler.schedule.reorder import reorder
from litenpu.compiler.schedule.staging import Site
from litenpu.compiler.schedule.task import MAX_TASKS, Task, Unfit, check_count
from litenpu.compiler.schedule.tiling import Tiler
from litenpu.errors import InputError
from litenpu.formats.boards import Board
from litenpu.formats.commands import ADDRESS_BITS
from litenpu.graph import Graph
from litenpu.image import Image, Layer

CROWDED_SHARE = 0.6
"""Weights that fill more of their memory than this may, once padded to whole words, not all stay in it."""


def compile_network(
    network: Network, graph: Graph, board: Board, *, fuse: bool = True, spare_rows: int | None = None
) -> Image:
    """The image of `network`, which was lowered from `graph`."""
    config = board.config
    stages = prepare(network, config, fuse)
    if fuse:
        stages = reorder(stages, {binding.buffer for binding in network.outputs}, config.cols)
    placement = place(network, stages, config, keep_all=not fuse)
    tasks, owned = _tile(stages, placement, board, spare_rows)
    runs = [list(run) for on_core, run in itertools.groupby(owned, key=bool) if on_core]
    plan = schedule(tasks, [range(run[0].start, run[-1].stop) for run in runs], board)

    assembler = Assembler(placement, config)
    layers = tuple(_assemble(assembler, stages, owned, tasks, plan, placement))
    inputs, outputs, tensors = (
        tuple(describe.ports(bindings, placement))
        for bindings in (network.inputs, network.outputs, () if fuse else network.tensors)
    )
    device = assembler.finish(inputs, outputs)
    _check_size(len(device), placement, board)
    allocations = tuple(describe.allocations(stages, owned, tasks, placement, plan.tenancies[0]))
    return Image(config, device, inputs, outputs, layers, graph, tensors, allocations)


def _tile(
    stages: Sequence[Stage], placement: Placement, board: Board, spare_rows: int | None
) -> tuple[list[Task], list[range]]:
    """All tasks, and the indices of each stage's."""
    operations = [stage.work for stage in stages if isinstance(stage.work, Operation)]
    weight_bytes = sum(operation.weights.size for operation in operations if operation.weights is not None)
    _check_size(weight_bytes, placement, board)
    crowded = weight_bytes > CROWDED_SHARE * board.config.weight_bytes
    tasks: list[Task] = []
    owned = []
    for stage, workspace in zip(stages, placement.workspaces, strict=True):
        first = len(tasks)
        if isinstance(stage.work, Operation):
            tiler = Tiler(Site(board, placement.locations, workspace, spare_rows), crowded)
            try:
                tasks += tiler.tile(stage.work)
                check_count(len(tasks))
            except Unfit:
                raise InputError(
                    f"At layer {stage.work.name!r} the model needs more than {MAX_TASKS:,} commands on this "
                    "core; choose a board with larger memories, or make the model smaller."
                ) from None
        owned.append(range(first, len(tasks)))
    return tasks, owned


def _assemble(
    assembler: Assembler,
    stages: Sequence[Stage],
    owned: Sequence[range],
    tasks: Sequence[Task],
    plan: Schedule,
    placement: Placement,
) -> Iterator[Layer]:
    assembler.setup(plan.tenancies)
    for stage, indices, following in zip(stages, owned, [*owned[1:], range(0)], strict=False):
        step, end = len(assembler.steps), 0
        if isinstance(stage.work, CpuKernel):
            assembler.kernel(stage.work)
        for index in indices:
            end = assembler.task(tasks[index], index, plan)
        if indices and not following:
            assembler.end_program()
        output = describe.result(stage, placement)
        yield Layer(stage.work.name, stage.kind, step, end, len(indices), stage.macs, output)


def _check_size(image_bytes: int, placement: Placement, board: Board) -> None:
    needed, limit = image_bytes + sum(placement.sizes.values()), min(board.dram_bytes, 1 << ADDRESS_BITS)
    if needed > limit:
        raise InputError(
            f"The model needs {needed / 2**20:.0f} MiB of DRAM and can have {limit >> 20} MiB on "
            f"{board.name}; choose a board with more, or make the model smaller."
        )
