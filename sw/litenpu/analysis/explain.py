"""A compilation as text: the graph, then each layer with its plan, its estimated cycles and its commands."""

from collections import defaultdict
from collections.abc import Iterator

from litenpu.analysis.estimate import estimate
from litenpu.compiler import Compilation
from litenpu.compiler.emission import Program
from litenpu.formats.image import StepKind


def explain(compiled: Compilation) -> Iterator[str]:
    """Lines. A command has its step and its index there, as in a fault's message."""
    image, plan = compiled.image, compiled.plan
    figures = estimate(image, plan.board)
    estimates = dict(zip(sorted(set(image.order)), figures.layers, strict=True))
    commands: dict[int | None, list[str]] = defaultdict(list)
    for number, step in enumerate(compiled.code.steps):
        for index, command in enumerate(step.commands if isinstance(step, Program) else ()):
            owner = step.layers[index] if isinstance(step, Program) and step.kind is StepKind.CORE else None
            commands[owner].append(f"    {number}.{index} {command}")

    yield from ["Graph", *(f"  {line}" for line in str(image.graph).splitlines())]
    if commands[None]:
        yield from ["", "Setup, which loads what stays on chip", *commands[None]]
    for index, paragraph in enumerate(plan.describe()):
        yield from ["", *f"Layer {paragraph}".splitlines()]
        if own := estimates.get(index):
            waits = f", waiting for {own.cause}" * bool(own.cause)
            yield f"  estimated: {own.cycles:,} cycles{waits}, and {own.dram_bytes:,} bytes of DRAM traffic"
            yield from commands[index]
    yield from [
        "",
        f"Firmware and CPU kernels: {figures.firmware:,} cycles",
        f"Estimated: {figures.summary()}",
    ]
