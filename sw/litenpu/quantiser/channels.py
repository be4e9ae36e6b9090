"""Gives the narrow channels before a depthwise convolution a scale of their own.

A depthwise layer amplifies each channel by itself, so one that spans 0.01 may count as much as one that spans
50. No factor passes through a curve such as hard-swish, so the layers are cut in two: narrow and wide.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.form import numbers
from litenpu.compiler.operators.ranges import Array, variables
from litenpu.graph import Graph, Operator, Tensor
from litenpu.quantiser.structure import families, floats_of, is_function
from litenpu.quantiser.study import Study

WORTH = 1e-4
"""The loss that a cut must save, and `_GAIN` is by what factor."""
_GAIN = 3
_COLUMNS = 16
"""The widest array takes so many channels at a time, so a cut at a multiple costs no steps."""

Chain = Sequence[Operator]
"""A convolution, any functions and padding of its result, and a depthwise convolution."""


def separate_channels(graph: Graph, study: Study) -> tuple[Graph, list[str]]:
    """A graph with the same results, and the names of the tensors that were cut."""
    stored, names = study.stored(), []
    for tensor, chain in _chains(graph).items():
        inner = [operator.output for operator in chain[:-1]]
        if not all(each in stored and each in study.losses for each in inner):
            continue
        held = [study.seen.channels[each].clip(stored[each].low, stored[each].high) for each in inner]
        spans = np.ptp(held, axis=(0, 1))
        order = np.argsort(spans, kind="stable")
        powers = np.sum([study.losses[each].channels for each in inner], axis=0)
        count = _best_cut(spans[order] / 2**study.bits, powers[order])
        if count and (ordered := _reordered(graph, tensor, order)):
            graph = _cut(ordered, _chains(ordered)[tensor], count)
            names.append(tensor.name)
    return graph, names


def _chains(graph: Graph) -> dict[Tensor, Chain]:
    """Each under the depthwise convolution's operand."""
    uses, producers = graph.readers(), {t: operator for operator in graph.operators for t in operator.outputs}
    chains: dict[Tensor, Chain] = {}
    for last in filter(_is_depthwise, graph.operators):
        chain = [last]
        while uses[source := variables(chain[0])[0]] == 1 and source in producers:
            chain.insert(0, producers[source])
            if not (is_function(chain[0]) or chain[0].kind == "PAD") or not _keeps_channels(chain[0]):
                break
        if chain[0].kind == "CONV_2D" and _mixes_channels(chain[0]):
            chains[last.input(0)] = chain
    return chains


def _best_cut(steps: Array, powers: Array) -> int:
    """How many channels to give the finer scale, if any. `steps` are those that each alone would get."""
    cuts = np.arange(len(steps))[:: _COLUMNS if len(steps) > _COLUMNS else 1]
    below = np.append(0, np.cumsum(powers))[cuts]
    losses = (below * steps[cuts - 1] ** 2 + (powers.sum() - below) * steps[-1] ** 2) / 12
    return int(cuts[losses.argmin()]) if losses[0] > max(_GAIN * losses.min(), WORTH + losses.min()) else 0


def _is_depthwise(operator: Operator) -> bool:
    is_float = operator.kind == "DEPTHWISE_CONV_2D" and bool(variables(operator))
    return is_float and operator.input(0).shape[3] == operator.output.shape[3]


def _mixes_channels(operator: Operator) -> bool:
    """Whether its weights' first axis is the result's channel, and their last is the operand's."""
    is_dense = operator.kind in ("CONV_2D", "FULLY_CONNECTED") and bool(variables(operator))
    return is_dense and operator.input(1).shape[-1:] == operator.input(0).shape[-1:]


def _keeps_channels(operator: Operator) -> bool:
    """Whether each channel of the result comes from the same channel of its operands alone."""
    if len({tensor.shape[-1:] for tensor in floats_of(operator)}) != 1 or not variables(operator):
        return False
    if operator.kind == "MEAN":
        rank = len(operator.input(0).shape)
        return rank - 1 not in (axis % rank for axis in numbers(operator, 1))
    if operator.kind in ("QUANTIZE", "DEQUANTIZE"):
        return False
    is_plain = OPERATORS[operator.kind].elementwise or _is_depthwise(operator)
    return is_plain or operator.kind in ("RESHAPE", "PAD", "MAX_POOL_2D", "AVERAGE_POOL_2D")


def _reordered(graph: Graph, tensor: Tensor, order: Array) -> Graph | None:
    """The graph with the tensor's channels in this order, if weights all around it can make up for that."""
    family = set(next(each for each in families(graph, _keeps_channels) if tensor in each))
    if not family.isdisjoint((*graph.sources, *graph.results)):
        return None
    operators = []
    for operator in graph.operators:
        reads, writes = (not family.isdisjoint(each) for each in (operator.inputs, operator.outputs))
        if (reads or writes) and _keeps_channels(operator):
            operator = _picked(operator, order)
        elif reads or writes:
            if not _mixes_channels(operator):
                return None
            if reads:
                operator = operator.with_tensors({operator.input(1): _take(operator.input(1), order, -1)})
            operator = _picked(operator, order) if writes else operator
        operators.append(operator)
    return replace(graph, operators=tuple(operators))


def _picked(operator: Operator, channels: Array) -> Operator:
    """The operator with the constants of these channels of its result."""
    new = {}
    for tensor in operator.inputs:
        if tensor and tensor.data is not None and tensor.dtype.kind == "f":
            axis = 0 if tensor is operator.optional(1) and _mixes_channels(operator) else -1
            if tensor.shape and tensor.shape[axis] > 1:
                new[tensor] = _take(tensor, channels, axis)
    return operator.with_tensors(new)


def _take(constant: Tensor, channels: Array, axis: int) -> Tensor:
    data = constant.values.take(channels, axis)
    return replace(constant, shape=data.shape, quantisation=None, data=data)


def _cut(graph: Graph, chain: Chain, count: int) -> Graph:
    result = chain[-1].output
    operators, parts = [], []
    for name, channels in zip(("narrow", "wide"), np.split(np.arange(result.shape[3]), [count]), strict=True):
        new: Mapping[Tensor, Tensor] = {
            t: replace(t, name=f"{t.name}/{name}", shape=(*t.shape[:3], len(channels)))
            for t in (operator.output for operator in chain)
        }
        operators += [_picked(operator, channels).with_tensors(new) for operator in chain]
        parts.append(new[result])
    operators.append(Operator("CONCATENATION", tuple(parts), (result,), {"axis": 3}, chain[-1].index))
    place = graph.operators.index(chain[-1])
    before = (operator for operator in graph.operators[:place] if operator not in chain)
    return replace(graph, operators=(*before, *operators, *graph.operators[place + 1 :]))
