"""Old models that are uint8 inside. With 128 off each value and each zero point, they are int8 models."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from litenpu.compiler.building.scales import activation_of
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.form import FUSED
from litenpu.compiler.operators.validation import sound_record
from litenpu.graph import Graph, Operator, Quantisation, Tensor

_HALF = 128


def make_signed(graph: Graph) -> Graph:
    """Inputs and outputs keep their type. A graph that runs as it is stays as it is."""
    if not any(map(_lacks_uint8, graph.operators)):
        return graph
    tensors = (tensor for each in graph.operators for tensor in (*each.inputs, *each.outputs) if tensor)
    signed = {tensor: _signed(tensor) for tensor in dict.fromkeys(tensors) if _is_unsigned(tensor)}
    casts = [each for each in graph.operators if each.kind == "CAST"]  # They go by the stored numbers.
    wanted = {*graph.outputs, *(tensor for each in casts for tensor in each.inputs)}
    waiting = {*graph.inputs, *(tensor for each in casts for tensor in each.outputs)} & set(signed)
    operators = []
    for old in graph.operators:
        if old in casts:
            operators.append(old)
            continue
        for tensor in dict.fromkeys(filter(None, old.inputs)):
            if tensor in waiting:
                waiting.remove(tensor)
                operators.append(Operator("QUANTIZE", (tensor,), (signed[tensor],), {}, old.index))
        new = old.with_tensors(signed)
        operators += (
            _rounding_as_before(new, old) if new.outputs != old.outputs and sound_record(new) else [new]
        )
        leaving = (tensor for tensor in old.outputs if tensor in signed and tensor in wanted)
        operators += (Operator("QUANTIZE", (signed[t],), (t,), {}, old.index) for t in leaving)
    return replace(graph, operators=tuple(operators))


def _is_unsigned(tensor: Tensor) -> bool:
    return tensor.dtype == np.uint8 and tensor.quantisation is not None


def _lacks_uint8(operator: Operator) -> bool:
    record = OPERATORS.get(operator.kind)
    return bool(record and "uint8" not in record.types and any(map(_is_unsigned, record.maps(operator))))


def _signed(tensor: Tensor) -> Tensor:
    assert tensor.quantisation is not None
    zero_points = tuple(point - _HALF for point in tensor.quantisation.zero_points)
    data = None if tensor.data is None else np.asarray(tensor.data ^ _HALF).view(np.int8)
    quantisation = replace(tensor.quantisation, zero_points=zero_points)
    return replace(tensor, dtype=np.dtype(np.int8), quantisation=quantisation, data=data)


def _rounding_as_before(operator: Operator, old: Operator) -> Iterator[Operator]:
    """The int8 operators that round as TFLite's uint8 kernel does."""
    if OPERATORS[operator.kind].is_weighted:
        # The lowering heeds their zero point, and knows the kernel by their type.
        yield operator.with_tensors({operator.input(1): old.input(1)})
    elif _meets_ties(operator):
        yield from _from_zero_up(operator)
    else:
        yield operator


def _meets_ties(operator: Operator) -> bool:
    """Whether it takes a mean that can lie halfway between two steps."""
    if operator.kind != "AVERAGE_POOL_2D":
        return operator.kind == "RESIZE_BILINEAR"
    options = operator.options
    return options["padding"] != "VALID" or not options["filter_height"] * options["filter_width"] % 2


def _from_zero_up(operator: Operator) -> Iterator[Operator]:
    """It rounds ties up, and int8's rounds them away from 0. So the values go through int16, unsigned."""
    source, output, activation = operator.input(0), operator.output, activation_of(operator)

    def stage(tensor: Tensor, dtype: type, zero_point: int) -> Tensor:
        name = f"{tensor.name}/{np.dtype(dtype)}"
        return Tensor(name, tensor.shape, np.dtype(dtype), Quantisation((source.scale,), (zero_point,)))

    def step(kind: str, operand: Tensor, result: Tensor) -> Operator:
        return Operator(kind, (operand,), (result,), {}, operator.index)

    narrow, wide = stage(source, np.int8, -_HALF), stage(source, np.int16, 0)
    wide_mean, narrow_mean = stage(output, np.int16, 0), stage(output, np.int8, -_HALF)
    mean = output if activation == "NONE" else replace(output, name=f"{output.name}/mean")
    options = {name: value for name, value in operator.options.items() if name not in FUSED}
    yield from (step("RESHAPE", source, narrow), step("QUANTIZE", narrow, wide))
    yield replace(operator.with_tensors({source: wide, output: wide_mean}), options=options)
    yield from (step("QUANTIZE", wide_mean, narrow_mean), step("RESHAPE", narrow_mean, mean))
    if mean is not output:
        yield step(activation, mean, output)
