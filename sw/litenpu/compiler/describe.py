"""What the host keeps of a plan: where tensors and layers' results lie, and how the memories are used."""

from collections import Counter
from collections.abc import Iterator, Sequence

from litenpu import image
from litenpu.compiler.emission import Code, Program
from litenpu.compiler.layers import Binding, Buffer, CpuKernel, Y
from litenpu.compiler.plan import Group, Plan
from litenpu.formats.commands import Compute


def ports(bindings: Sequence[Binding], plan: Plan) -> Iterator[image.Port]:
    """A port for each tensor that stands in DRAM."""
    for binding in bindings:
        tensor, location = binding.tensor, plan.locations.get(binding.buffer)
        if location is not None and location.region is not None:
            value = tensor.name, tensor.shape, tensor.dtype, tensor.quantisation
            yield image.Port(*value, location.region, location.offset, binding.outer)


def order(code: Code) -> list[int]:
    """The layer of each COMPUTE."""
    programs = (step for step in code.steps if isinstance(step, Program))
    pairs = (pair for program in programs for pair in zip(program.commands, program.layers, strict=False))
    return [layer for command, layer in pairs if isinstance(command, Compute)]


def layers(plan: Plan, code: Code) -> Iterator[image.Layer]:
    computes, ends = Counter(order(code)), dict[int | CpuKernel, tuple[int, int]]()
    for number, step in enumerate(code.steps):
        if isinstance(step, CpuKernel):
            ends[step] = number, 0
            continue
        size = 0
        for command, index in zip(step.commands, step.layers, strict=False):
            size += command.SIZE
            ends[index] = number, size
    for first, group in plan.numbered():
        for member, choice in enumerate(group.choices):
            layer, index, place = choice.layer, first + member, _result(plan, group, member)
            if isinstance(layer, CpuKernel):
                kind = layer.kind.name.lower().replace("_", " ")
                yield image.Layer(layer.name, kind, *ends[layer], 0, 0, place, first)
            else:
                yield image.Layer(
                    layer.name, layer.kind, *ends[index], computes[index], layer.macs, place, first
                )


def _result(plan: Plan, group: Group, member: int) -> image.Place:
    """The bytes that a layer writes. Inside a cascade, only those of its last turn are left."""
    layer = group.choices[member].layer
    location = plan.locations[layer.writes]
    if isinstance(layer, CpuKernel):
        return image.Place(location.region, location.offset, (layer.writes.size,), (1,))
    view = layer.output.tidy()
    if layer.writes in group.locations:
        last = next(turn for turn in reversed(group.turns) if turn.member == member)
        view = last.cut.part.output.slice(Y, last.rows.start, len(last.rows))
    shape, strides = (*view.size, view.pixel_bytes), (view.row_pitch, view.pixel_pitch, 1)
    return image.Place(location.region, location.address(view), shape, strides)


def allocations(plan: Plan, code: Code) -> Iterator[image.Allocation]:
    every, lives = plan.layers, dict[Buffer, tuple[int, int]]()
    for first, group in plan.numbered():
        last = first + len(group.choices) - 1
        for choice in group.choices:
            for buffer in (*choice.layer.reads, choice.layer.writes):
                lives[buffer] = lives.get(buffer, (first,))[0], last
            lives |= dict.fromkeys(group.locations, (first, last))
            if spans := [span for cut in choice.cuts for span in cut.buffers]:
                start, stop = min(span.start for span in spans), max(span.stop for span in spans)
                yield image.Allocation("line buffer", choice.layer.name, start, stop - start, first, last)
    for buffer, life in lives.items():
        if (location := plan.locations[buffer]).region is None:
            use = "map" if location.part_bytes is None else "line buffer"
            yield image.Allocation(
                use, buffer.name, location.offset, location.part_bytes or buffer.size, *life
            )
    for index, span, stays in code.weights:
        use, life = ("resident", (0, len(every) - 1)) if stays else ("streamed", (index, index))
        yield image.Allocation(use, every[index].name, span.start, len(span), *life)
