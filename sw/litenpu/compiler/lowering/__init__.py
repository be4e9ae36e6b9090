"""From a graph to a `Network` that equals TFLite Micro. `compiler.operators` has the lowerings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from litenpu.compiler.building.arrays import Array
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.host import Parts, divide, float_operators
from litenpu.compiler.layers import Binding, Buffer, Carry, CpuKernel, Network
from litenpu.compiler.lowering.admission import NO_FLOAT, admit
from litenpu.compiler.lowering.fusion import fuse_layers
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.record import Place
from litenpu.compiler.passes import simplify
from litenpu.compiler.rules import Refusal, expect
from litenpu.errors import InputError
from litenpu.formats.config import Config
from litenpu.graph import Graph, Operator, State, Tensor

__all__ = ["Verdict", "check", "has_floats", "lower", "needs_calibration", "refuse_first"]

DEFAULT_CORE = Config()
"""The core decides only whether an operator runs on the CPU, and never whether it can run."""


@dataclass(frozen=True)
class Verdict:
    """Where an operator runs. If `place` is None it cannot, and `reason` has the cause and the remedy."""

    index: int
    kind: str
    name: str
    place: Place | None
    reason: str | None = None

    @property
    def message(self) -> str:
        outcome = f"runs as {self.place}" if self.place else f"cannot run: {self.reason}"
        return f"Operator {self.index} ({self.kind}, giving {self.name!r}) {outcome}."


def check(graph: Graph, config: Config = DEFAULT_CORE) -> list[Verdict]:
    """A verdict for each operator of the graph, from lowering it."""
    return _lower_operators(graph, divide(simplify(graph)), config)[1]


def lower(graph: Graph, config: Config = DEFAULT_CORE, *, fuse: bool = True) -> Network:
    """Without `fuse`, the result of every operator stands in a buffer of its own."""
    parts = divide(simplify(graph, fuse=fuse))
    builder, verdicts = _lower_operators(graph, parts, config)
    refuse_first(verdicts)

    inputs = [_bind(builder, tensor) for tensor in builder.graph.inputs]
    states = tuple(_carry(builder, state) for state in builder.graph.states)
    outputs = _bind_outputs(builder, {*(port.buffer for port in inputs), *(state.before for state in states)})
    results = [*(port.buffer for port in outputs), *(state.after for state in states)]
    layers = fuse_layers(builder.layers, results) if fuse else builder.layers
    computed = {layer.writes for layer in layers}
    tensors = (Binding(tensor, buffer) for tensor, buffer in builder.buffers.items() if buffer in computed)
    return Network(
        tuple(inputs), tuple(outputs), tuple(layers), tuple(tensors), states, parts.head, parts.tail
    )


def needs_calibration(graph: Graph) -> bool:
    """Whether float operators are left that neither the core nor the host can take as they are."""
    return _is_float(graph) and _is_float(divide(simplify(graph, fuse=False)).core)


def has_floats(graph: Graph) -> bool:
    """Whether calibration has anything to quantise. What is done exactly on the integers does not count."""
    return _is_float(graph) and _is_float(simplify(graph, fuse=False))


def _is_float(graph: Graph) -> bool:
    return bool(float_operators(graph)) or any(state.before.dtype.kind == "f" for state in graph.states)


def refuse_first(verdicts: Sequence[Verdict]) -> None:
    """Raise the first refusal, if any. A float operator comes before the conversions that it brings along."""
    refused = [verdict for verdict in verdicts if verdict.place is None]
    if refused:
        raise InputError(min(refused, key=lambda each: each.kind in ("QUANTIZE", "DEQUANTIZE")).message)


def _lower_operators(graph: Graph, parts: Parts, config: Config) -> tuple[Builder, list[Verdict]]:
    builder = Builder(parts.core, config)
    verdicts = [
        Verdict(index, operator.kind, operator.output.name if operator.outputs else "", "folded")
        for index, operator in enumerate(graph.operators)
    ]
    for part in filter(None, (parts.head, parts.tail)):
        for operator in part.operators:
            verdicts[operator.index] = replace(verdicts[operator.index], place="host")
    known = set(builder.graph.sources)
    for operator in builder.graph.operators:
        try:
            place = _lower_operator(admit(operator), builder, known)
            if verdicts[operator.index].place == "folded":  # A pass may have made several operators of one.
                verdicts[operator.index] = replace(verdicts[operator.index], place=place)
        except Refusal as refusal:
            verdicts[operator.index] = replace(verdicts[operator.index], place=None, reason=str(refusal))
        known.update(operator.outputs)
    if all(verdict.place for verdict in verdicts):
        _check_ports(builder)
    return builder, verdicts


def _lower_operator(operator: Operator, builder: Builder, known: set[Tensor]) -> Place:
    record, first = OPERATORS[operator.kind], len(builder.layers)
    assert record.lower is not None
    maps = record.maps(operator)
    operands = filter(None, operator.inputs)
    expect(all(t in known or t.data is not None for t in operands), "nothing before it makes its operand")
    builder.name = f"{operator.index} {operator.kind}"
    with np.errstate(all="raise", under="ignore"):  # An overflow is a bug, and must not become a result.
        record.lower(operator, builder)
    builder.producers |= dict.fromkeys(operator.outputs, operator)
    if any(tensor.dtype.kind == "f" for tensor in (*maps, *operator.outputs)):
        return "host"
    if len(builder.layers) == first:
        return "folded"
    return "cpu" if isinstance(builder.layers[-1], CpuKernel) else record.place


def _check_ports(builder: Builder) -> None:
    for tensor in (*builder.graph.inputs, *builder.graph.outputs):
        if builder.inner.get(tensor, tensor).dtype.kind not in "iub":
            raise InputError(f"No integer operator uses the model's tensor {tensor.name!r}, and {NO_FLOAT}.")
    for state in builder.graph.states:
        if state.before.dtype.kind not in "iub":
            raise InputError(f"The state {state.before.name!r} is {state.before.dtype}, and {NO_FLOAT}.")


def _bind(builder: Builder, tensor: Tensor) -> Binding:
    inner = builder.inner.get(tensor, tensor)
    return Binding(inner, builder.buffer(inner), None if inner is tensor else tensor)


def _bind_outputs(builder: Builder, taken: set[Buffer]) -> list[Binding]:
    """An output that is also an input, a state, a constant or an earlier output gets a place of its own."""
    outputs = []
    for position, tensor in enumerate(builder.graph.outputs):
        binding = _bind(builder, tensor)
        if binding.buffer in taken or binding.buffer.data is not None:
            binding = replace(binding, buffer=_copied(builder, binding.tensor, f"output {position}"))
        taken.add(binding.buffer)
        outputs.append(binding)
    return outputs


def _carry(builder: Builder, state: State) -> Carry:
    """The new value is copied out, so that its readers find it on chip. If it has none, the copy goes."""
    return Carry(
        builder.buffer(state.before), _copied(builder, state.after, "state"), state.initial.tobytes()
    )


def _copied(builder: Builder, tensor: Tensor, name: str) -> Buffer:
    builder.name = name
    *outer, last = tensor.shape or (1,)
    shape = (*outer, last * tensor.dtype.itemsize)
    place = builder.temporary(1, shape)
    builder.copy(Array.dense(builder.buffer(tensor), 1, shape), place)
    return place.buffer
