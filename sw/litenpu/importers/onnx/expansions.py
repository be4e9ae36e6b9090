"""Nodes that are spelt out as others. Those of ONNX Runtime's QOperator format become QDQ nodes."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx
from onnx import defs, helper

from litenpu.compiler.rules import expect
from litenpu.importers.onnx.file import DOMAINS, OnnxFile, decoding, kind_of
from litenpu.importers.onnx.node import SEE_DOCS, Unfit

_OPSET = 21
"""Any with a scale for each channel would do."""


class _Parts:
    """Collects the nodes, each with its opset. The attributes that are left all go to the float operator."""

    def __init__(self, proto: onnx.NodeProto, attributes: dict[str, Any]) -> None:
        self.proto, self.attributes = proto, attributes
        self.nodes: list[tuple[onnx.NodeProto, int]] = []
        self._read: set[int] = set()

    def inputs(self, start: int, count: int) -> list[str]:
        self._read.update(range(start, start + count))
        return [*self.proto.input[start : start + count], *[""] * count][:count]

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.proto.output[0]}/{kind}/{len(self.nodes)}"
        self.nodes.append((helper.make_node(kind, inputs, [name], **attributes), _OPSET))
        return name

    def real(self, start: int, axis: int = 1) -> str:
        """The operand at `start`, which its scale and zero point follow."""
        return self.add("DequantizeLinear", *self.inputs(start, 3), axis=axis)

    def biases(self, position: int, source: int, weights: int) -> list[str]:
        """They count in the product of two operands' scales."""
        [bias] = self.inputs(position, 1)
        scales = (self.inputs(operand + 1, 1)[0] for operand in (source, weights))
        return [self.add("DequantizeLinear", bias, self.add("Mul", *scales), axis=-1)] if bias else []

    def finish(self, kind: str, operands: Sequence[str], scale: int | None, opset: int = _OPSET) -> None:
        """The float operator. The output's scale and zero point, if it has any, are the inputs at `scale`."""
        parameters = [] if scale is None else self.inputs(scale, 2)
        if unread := [name for at, name in enumerate(self.proto.input) if name and at not in self._read]:
            raise Unfit(f"has the input {unread[0]!r}, which LiteNPU cannot follow", SEE_DOCS)
        node = helper.make_node(kind, operands, self.proto.output)
        node.attribute.extend(each for each in self.proto.attribute if each.name in self.attributes)
        self.nodes.append((node, opset))
        if any(parameters):
            result, node.output[0] = node.output[0], f"{node.output[0]}/{kind}"
            if not parameters[1] and self.proto.input[0]:  # The zero point is 0, in the operand's type.
                parameters[1] = self.add("CastLike", self.add("Constant", value_int=0), self.proto.input[0])
            self.nodes.append(
                (helper.make_node("QuantizeLinear", [node.output[0], *parameters], [result]), _OPSET)
            )


def _plain(kind: str, count: int) -> Callable[[_Parts], None]:
    return lambda parts: parts.finish(kind, [parts.real(3 * each) for each in range(count)], 3 * count)


def _convolution(parts: _Parts) -> None:
    parts.finish("Conv", [parts.real(0), parts.real(3, axis=0), *parts.biases(8, 0, 3)], 6)


def _matrix_product(parts: _Parts) -> None:
    parts.finish("MatMul", [parts.real(0, axis=-2), parts.real(3, axis=-1)], 6)


def _general_product(parts: _Parts) -> None:
    """Its alpha scales the bias too."""
    weights = parts.real(3, axis=0 if parts.attributes.get("transB") else 1)
    biases = parts.biases(6, 0, 3)
    if biases and isinstance(alpha := parts.attributes.get("alpha"), float):
        biases = [parts.add("Mul", *biases, parts.add("Constant", value_float=alpha))]
    parts.finish("Gemm", [parts.real(0), weights, *biases], 7)


def _concatenation(parts: _Parts) -> None:
    parts.finish("Concat", [parts.real(start) for start in range(2, len(parts.proto.input), 3)], 0)


def _softmax(parts: _Parts) -> None:
    """It names the opset whose meaning of `axis` it has."""
    is_old = parts.attributes.pop("opset", _OPSET) in range(13)
    parts.finish("Softmax", [parts.real(0)], 3, 11 if is_old else _OPSET)


def _where(parts: _Parts) -> None:
    parts.finish("Where", [*parts.inputs(0, 1), parts.real(1), parts.real(4)], 7)


def _dynamic_lstm(parts: _Parts) -> None:
    """Its weights are transposed, and have a scale for each direction, or for each direction and column."""
    source, *weights = parts.inputs(0, 3)
    shape = parts.add("Constant", value_ints=[0, 1, -1])
    for position, codes in enumerate(weights):
        scale, zero_point = (parts.add("Reshape", each, shape) for each in parts.inputs(8 + 2 * position, 2))
        steps = parts.add("Sub", *(parts.add("CastLike", each, scale) for each in (codes, zero_point)))
        weights[position] = parts.add("Transpose", parts.add("Mul", steps, scale), perm=[0, 2, 1])
    parts.finish("LSTM", [source, *weights, *parts.inputs(3, 5)], None)


def _complementary_error(parts: _Parts) -> None:
    """ONNX has no Erfc, but tf2onnx writes one for Keras's GELU."""
    parts.finish("Sub", [parts.add("Constant", value_float=1.0), parts.add("Erf", *parts.inputs(0, 1))], None)


EXPANDERS: dict[str, Callable[[_Parts], None]] = {
    "Erfc": _complementary_error,
    "QLinearConv": _convolution,
    "QLinearMatMul": _matrix_product,
    "com.microsoft.QGemm": _general_product,
    "com.microsoft.QLinearConcat": _concatenation,
    "com.microsoft.QLinearSoftmax": _softmax,
    "com.microsoft.QLinearWhere": _where,
    "com.microsoft.QLinearReduceMean": lambda parts: parts.finish("ReduceMean", [parts.real(0)], 3, 13),
    "com.microsoft.DynamicQuantizeLSTM": _dynamic_lstm,
    **{f"com.microsoft.QLinear{kind}": _plain(kind, 2) for kind in ("Add", "Mul")},
    **{
        f"com.microsoft.QLinear{kind}": _plain(kind, 1)
        for kind in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
    },
}


def expand(proto: onnx.NodeProto, file: OnnxFile) -> list[tuple[onnx.NodeProto, int]]:
    with decoding(next(iter(proto.output), proto.name)):
        expect(proto.output and proto.input, "it has no input or no output")
        if proto.domain in DOMAINS and defs.has(proto.op_type):
            file.checked(proto, file.opset)
        parts = _Parts(proto, file.attributes(proto))
    if parts.attributes.pop("channels_last", 0):
        raise Unfit("has channels_last set", "pass the model as it was before ONNX Runtime optimised it")
    EXPANDERS[kind_of(proto)](parts)
    return parts.nodes
