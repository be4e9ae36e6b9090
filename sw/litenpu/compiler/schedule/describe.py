"""What the host keeps about a schedule: where tensors and layers' results lie, and how memories are used."""

from collections.abc import Iterator, Sequence

from litenpu.compiler.layers import Binding, CpuKernel
from litenpu.compiler.schedule import operation as ops
from litenpu.compiler.schedule.placement import Placement
from litenpu.compiler.schedule.prepare import Stage
from litenpu.compiler.schedule.program import Tenancy
from litenpu.compiler.schedule.task import Task
from litenpu.formats.commands import Target
from litenpu.image import Allocation, Place, Port


def ports(bindings: Sequence[Binding], placement: Placement) -> Iterator[Port]:
    """A port for each tensor that stands in DRAM."""
    for binding in bindings:
        tensor, location = binding.tensor, placement.locations.get(binding.buffer)
        if location is not None and location.region is not None:
            value = tensor.name, tensor.shape, tensor.dtype, tensor.quantisation
            yield Port(*value, location.region, location.offset, binding.outer)


def result(stage: Stage, placement: Placement) -> Place:
    """The bytes that a stage writes."""
    location = placement.locations[stage.writes]
    if isinstance(stage.work, CpuKernel):
        return Place(location.region, location.offset, (stage.writes.size,), (1,))
    view = ops.tidy(stage.work.output)
    shape, strides = (view.height, view.width, ops.pixel_bytes(view)), (view.row_pitch, view.pixel_pitch, 1)
    return Place(location.region, location.offset + view.offset, shape, strides)


def allocations(
    stages: Sequence[Stage],
    owned: Sequence[range],
    tasks: Sequence[Task],
    placement: Placement,
    weights: Tenancy,
) -> Iterator[Allocation]:
    """`owned` has the indices of each stage's tasks."""
    for buffer, lifetime in placement.lifetimes.items():
        location = placement.locations[buffer]
        if location.region is None:
            yield Allocation("map", buffer.name, location.offset, buffer.size, lifetime[0], lifetime[-1])
    for layer, (stage, indices) in enumerate(zip(stages, owned, strict=True)):
        name = stage.work.name
        spans = [fetch.span for index in indices for fetch in tasks[index].fetches]
        if spans:
            start, stop = min(span.start for span in spans), max(span.stop for span in spans)
            yield Allocation("line buffer", name, start, stop - start, layer, layer)
        users = {weights.addresses[index]: tasks[index] for index in indices if index in weights.addresses}
        for address, task in users.items():
            data = task.blobs[Target.WEIGHTS].data
            if data in weights.resident:
                yield Allocation("resident", name, address, len(data), 0, len(stages) - 1)
            else:
                yield Allocation("streamed", name, address, len(data), layer, layer)
