"""Computes the nodes whose operands are all constant: shape arithmetic, and the preparation of weights."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from litenpu.graph import Graph, Tensor
from litenpu.importers.onnx.builder import FLOAT, Builder, Operand, check_shape
from litenpu.importers.onnx.file import asking_onnx
from litenpu.importers.onnx.node import Node, Unfit, convert
from litenpu.importers.onnx.values import Value
from litenpu.quantiser.floats import evaluate

EVALUATED = frozenset(
    {
        *("Abs", "Add", "Ceil", "Clip", "Div", "Floor", "Max", "Mean", "Min", "Mod", "Mul", "Neg", "Pow"),
        *("Reciprocal", "Round", "Sign", "Sqrt", "Sub", "Sum", "Erf", "Exp", "Expm1", "Log", "Log1p"),
        *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh"),
        *("Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu", "Selu"),
        *("Shrink", "Sigmoid", "Softplus", "Softsign", "Swish", "ThresholdedRelu"),
        *("And", "Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual", "Not"),
        *("Or", "Where", "Xor", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"),
        *("ArgMax", "ArgMin", "CumProd", "CumSum", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"),
        *("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare", "TopK"),
        *("Det", "Einsum", "Gemm", "MatMul", "BatchNormalization", "InstanceNormalization"),
        *("LayerNormalization", "LpNormalization", "MeanVarianceNormalization", "RMSNormalization"),
        *("Cast", "CastLike", "Compress", "Concat", "ConstantOfShape", "Expand", "EyeLike", "Gather"),
        *("GatherElements", "GatherND", "NonZero", "OneHot", "Pad", "Range", "ScatterElements", "ScatterND"),
        *("Split", "Tile", "Trilu", "BlackmanWindow", "HammingWindow", "HannWindow"),
        *("MatMulInteger", "ConvInteger", "DynamicQuantizeLinear"),
    }
)
"""What `onnx.reference` computes for us. It has more, but is slow or wrong for windows and old softmaxes."""

_RIGHT_SINCE = {"BatchNormalization": 14}
"""In older opsets `onnx.reference` takes the operator to be in training."""

_WORDS = {
    "approximate": ("none", "tanh"),
    "direction": ("LEFT", "RIGHT"),
    "mode": ("constant", "reflect", "edge", "wrap"),
    "reduction": ("none", "add", "mul", "max", "min"),
    "round_mode": ("up", "down", "nearest"),
}
"""`onnx.reference` reads every attribute of the specification, but lets unknown words pass."""

ON_CONSTANTS = frozenset(
    {
        *("Constant", "Shape", "Size", "Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
        *("Transpose", "Slice", "QuantizeLinear", "DequantizeLinear"),
    }
)
"""Their converters take constants as they are."""


def fold(node: Node, proto: onnx.NodeProto) -> list[Operand]:
    """The outputs of a node that reads only constants."""
    if node.kind in EVALUATED and node.opset >= _RIGHT_SINCE.get(node.kind, 0):
        return _by_reference(node, proto)
    builder = Builder()
    builder.name = node.outputs[0]
    if node.kind in ON_CONSTANTS:
        return convert(node, builder)
    return _by_converter(node, builder)


def _by_converter(node: Node, builder: Builder) -> list[Operand]:
    """Convert the node as if its first operand were a model's input, and run that model."""
    data = node.constant(0)
    if data.dtype != FLOAT:
        raise Unfit(f"works on {data.dtype} constants", "export the model in float32 throughout")
    check_shape(builder.name, data.shape)
    source = Tensor(builder.name, data.shape, FLOAT)
    results = convert(replace(node, operands=(Value.of(source), *node.operands[1:])), builder)
    outputs = tuple(builder.arrange(result, tuple(range(result.ndim))) for result in results)
    values = evaluate(Graph((source,), outputs, tuple(builder.operators)), [data])
    return [values[tensor] for tensor in outputs]


def _by_reference(node: Node, proto: onnx.NodeProto) -> list[Operand]:
    for name in node.attributes.keys() & _WORDS.keys():
        node.choice(name, _WORDS[name], "")
    node.ignore(*node.schema.attributes)
    arrays = {name: node.constant(position) for position, name in enumerate(proto.input) if name}
    inputs = [helper.make_empty_tensor_value_info(name) for name in arrays]
    outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
    graph = helper.make_graph([proto], node.kind, inputs, outputs)
    graph.node[0].domain = ""
    with asking_onnx():
        results = ReferenceEvaluator(graph, {"": node.opset}).run(None, arrays)
        named = dict(zip((each.name for each in outputs), results, strict=True))
    return [np.asarray(named.get(name, ())) for name in proto.output]
