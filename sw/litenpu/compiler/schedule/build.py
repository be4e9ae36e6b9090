"""The scheduler's steps in order, and the description of the result that the host keeps."""

import itertools
from collections.abc import Iterator, Sequence

from litenpu import image
from litenpu.compiler.layers import Binding, CpuKernel, Network
from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule.assemble import Assembler
from litenpu.compiler.schedule.operation import Operation
from litenpu.compiler.schedule.placement import Placement, place
from litenpu.compiler.schedule.prepare import Stage, prepare
from litenpu.compiler.schedule.program import Schedule, schedule
from litenpu.compiler.schedule.reorder import reorder
from litenpu.compiler.schedule.staging import Site
from litenpu.compiler.schedule.task import Task, Unfit
from litenpu.compiler.schedule.tiling import MAX_TASKS, Tiler
from litenpu.errors import InputError
from litenpu.formats.boards import Board
from litenpu.formats.commands import ADDRESS_BITS, Region
from litenpu.graph import Graph

CROWDED_SHARE = 0.6
"""Weights that fill more of their memory than this may, once padded to whole words, not all stay in it."""


def compile_network(
    network: Network, graph: Graph, board: Board, *, fuse: bool = True, spare_rows: int | None = None
) -> image.Image:
    """The image of `network`, which was lowered from `graph`."""
    config = board.config
    stages = prepare(network, config, fuse)
    if fuse:
        stages = reorder(stages, {binding.buffer for binding in network.outputs}, config.cols)
    placement = place(network, stages, config, keep_all=not fuse)
    operations = [stage.work for stage in stages if isinstance(stage.work, Operation)]
    weight_bytes = sum(operation.weights.size for operation in operations if operation.weights is not None)
    _check_size(weight_bytes, placement, board)

    tasks: list[Task] = []
    owned = []
    for stage, workspace in zip(stages, placement.workspaces, strict=True):
        first = len(tasks)
        if isinstance(stage.work, Operation):
            site = Site(board, placement.locations, workspace, spare_rows)
            tasks += _tile(stage.work, Tiler(site, weight_bytes > CROWDED_SHARE * config.weight_bytes), first)
        owned.append(range(first, len(tasks)))
    runs = [list(run) for on_core, run in itertools.groupby(owned, key=bool) if on_core]
    plan = schedule(tasks, [range(run[0].start, run[-1].stop) for run in runs], board)

    assembler = Assembler(placement, config)
    assembler.setup(plan.tenancies)
    layers = []
    for stage, indices, following in zip(stages, owned, [*owned[1:], range(0)], strict=False):
        step, end = len(assembler.steps), 0
        if isinstance(stage.work, CpuKernel):
            assembler.kernel(stage.work)
        for index in indices:
            end = assembler.task(tasks[index], index, plan)
        if indices and not following:
            assembler.end_program()
        layers.append(
            image.Layer(
                stage.work.name, stage.kind, step, end, len(indices), stage.macs, _place(stage, placement)
            )
        )

    inputs, outputs = _ports(network.inputs, placement), _ports(network.outputs, placement)
    device = assembler.finish(inputs, outputs)
    _check_size(len(device), placement, board)
    tensors = (
        () if fuse else _ports([b for b in network.tensors if b.buffer in placement.locations], placement)
    )
    allocations = tuple(_allocations(stages, placement, tasks, owned, plan))
    return image.Image(config, device, inputs, outputs, tuple(layers), graph, tensors, allocations)


def _tile(operation: Operation, tiler: Tiler, earlier: int) -> list[Task]:
    try:
        tasks = tiler.tile(operation)
    except Unfit:
        tasks = []
    if not tasks or earlier + len(tasks) > MAX_TASKS:
        raise InputError(
            f"At layer {operation.name!r} the model needs more than {MAX_TASKS:,} commands on this core; "
            "choose a board with larger memories, or make the model smaller."
        )
    return tasks


def _check_size(image_bytes: int, placement: Placement, board: Board) -> None:
    needed, limit = image_bytes + sum(placement.sizes.values()), min(board.dram_bytes, 1 << ADDRESS_BITS)
    if needed > limit:
        raise InputError(
            f"The model needs {needed / 2**20:.0f} MiB of DRAM and can have {limit >> 20} MiB on {board.name}; "
            "choose a board with more, or make the model smaller."
        )


def _ports(bindings: Sequence[Binding], placement: Placement) -> tuple[image.Port, ...]:
    ports = []
    for binding in bindings:
        tensor, location = binding.tensor, placement.locations[binding.buffer]
        where = Region(location.region or 0), location.offset
        ports.append(
            image.Port(tensor.name, tensor.shape, tensor.dtype, tensor.quantisation, *where, binding.outer)
        )
    return tuple(ports)


def _place(stage: Stage, placement: Placement) -> image.Place:
    location = placement.locations[stage.writes]
    if isinstance(stage.work, CpuKernel):
        return image.Place(location.region, location.offset, (stage.writes.size,), (1,))
    view = ops.tidy(stage.work.output)
    shape, strides = (view.height, view.width, ops.pixel_bytes(view)), (view.row_pitch, view.pixel_pitch, 1)
    return image.Place(location.region, location.offset + view.offset, shape, strides)


def _allocations(
    stages: Sequence[Stage],
    placement: Placement,
    tasks: Sequence[Task],
    owned: Sequence[range],
    plan: Schedule,
) -> Iterator[image.Allocation]:
    for buffer, lifetime in placement.lifetimes.items():
        location = placement.locations[buffer]
        if location.region is None:
            yield image.Allocation(
                "map", buffer.name, location.offset, buffer.size, lifetime[0], lifetime[-1]
            )
    weights = plan.tenancies[0]
    for layer, (stage, indices) in enumerate(zip(stages, owned, strict=True)):
        spans = [fetch.span for index in indices for fetch in tasks[index].fetches]
        if spans:
            start, stop = min(span.start for span in spans), max(span.stop for span in spans)
            yield image.Allocation("line buffer", stage.work.name, start, stop - start, layer, layer)
        used = {
            weights.addresses[i]: tasks[i].blobs[weights.memory.target].data
            for i in indices
            if i in weights.addresses
        }
        for address, data in used.items():
            kind, lifetime = (
                ("resident", (0, len(stages) - 1))
                if data in weights.resident
                else ("streamed", (layer, layer))
            )
            yield image.Allocation(kind, stage.work.name, address, len(data), *lifetime)
