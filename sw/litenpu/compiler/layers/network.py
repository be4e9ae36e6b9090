"""A whole model as layers."""

from dataclasses import dataclass

from litenpu.compiler.layers.layer import Layer
from litenpu.compiler.layers.views import Buffer
from litenpu.formats.image import StepKind
from litenpu.graph import Graph, Tensor


@dataclass(frozen=True, eq=False)
class CpuKernel:
    """A firmware kernel from one whole buffer to another."""

    name: str
    input: Buffer
    writes: Buffer
    kind: StepKind
    parameters: bytes

    @property
    def reads(self) -> list[Buffer]:
        return [self.input]

    def __str__(self) -> str:
        return f"{self.name}: {self.kind.name} on the CPU, {self.input.name!r} -> {self.writes.name!r}"


@dataclass(frozen=True)
class Binding:
    """`buffer` holds `tensor`, densely. At a float edge, `outer` is the model's own float tensor."""

    tensor: Tensor
    buffer: Buffer
    outer: Tensor | None = None


@dataclass(frozen=True)
class Carry:
    """A state. What a step leaves in `after`, the next finds in `before`, and the first finds `initial`.

    No layer reads `after`.
    """

    before: Buffer
    after: Buffer
    initial: bytes


@dataclass(frozen=True)
class Network:
    """Layers in order. Several may write parts of one buffer. `tensors` names the intermediate results."""

    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    layers: tuple[Layer | CpuKernel, ...]
    tensors: tuple[Binding, ...] = ()
    states: tuple[Carry, ...] = ()
    head: Graph | None = None
    tail: Graph | None = None
    """What the host computes, as in `compiler.host`."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.layers))
