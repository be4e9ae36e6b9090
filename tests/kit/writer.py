"""Writes a `Graph` as a `.tflite` file, with TFLite Micro's own schema classes."""

import flatbuffers
import numpy as np
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

OPTION_TABLES = {
    "AVERAGE_POOL_2D": "Pool2D",
    "MAX_POOL_2D": "Pool2D",
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), "Reducer"),
}
ENUMERATIONS = {
    "padding": schema.Padding,
    "fused_activation_function": schema.ActivationFunctionType,
    "weights_format": schema.FullyConnectedOptionsWeightsFormat,
    "mode": schema.MirrorPadMode,
    **dict.fromkeys(("output_type", "out_type", "quantized_bias_type"), schema.TensorType),
}


def tensors_of(graph):
    """Every tensor of the graph, in the order in which `write_tflite` numbers them."""
    operands = [tensor for operator in graph.operators for tensor in (*operator.inputs, *operator.outputs)]
    return [tensor for tensor in dict.fromkeys([*graph.inputs, *operands, *graph.outputs]) if tensor]


def write_tflite(graph):
    """The bytes of the model file."""
    numbers = {tensor: number for number, tensor in enumerate(tensors_of(graph))}
    kinds = list(dict.fromkeys(operator.kind for operator in graph.operators))
    buffers = [schema.BufferT()]
    subgraph = schema.SubGraphT(
        tensors=[_tensor(tensor, buffers) for tensor in numbers],
        inputs=[numbers[tensor] for tensor in graph.inputs],
        outputs=[numbers[tensor] for tensor in graph.outputs],
        operators=[_operator(operator, kinds, numbers) for operator in graph.operators],
    )
    codes = [getattr(schema.BuiltinOperator, kind) for kind in kinds]
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(min(code, 127), builtinCode=code) for code in codes],
        subgraphs=[subgraph],
        buffers=buffers,
    )
    return pack(model)


def pack(model):
    """The file for one of the schema's model objects."""
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _tensor(tensor, buffers):
    table = schema.TensorT(list(tensor.shape), getattr(schema.TensorType, tensor.dtype.name.upper()))
    table.name = tensor.name
    if tensor.data is not None:
        table.buffer = len(buffers)
        buffers.append(schema.BufferT(np.frombuffer(tensor.data.astype(tensor.dtype).tobytes(), np.uint8)))
    if tensor.quantisation:
        table.quantization = schema.QuantizationParametersT(
            scale=np.array(tensor.quantisation.scales, np.float32),
            zeroPoint=np.array(tensor.quantisation.zero_points, np.int64),
            quantizedDimension=tensor.quantisation.axis,
        )
    return table


def _operator(operator, kinds, numbers):
    table = schema.OperatorT(
        kinds.index(operator.kind),
        [numbers.get(tensor, -1) for tensor in operator.inputs],
        [numbers[tensor] for tensor in operator.outputs],
    )
    if operator.options:
        name = OPTION_TABLES.get(operator.kind, operator.kind.title().replace("_", "")) + "Options"
        fields = {
            key[0] + key.title().replace("_", "")[1:]: (
                getattr(ENUMERATIONS[key], value) if key in ENUMERATIONS else value
            )
            for key, value in operator.options.items()
        }
        table.builtinOptionsType = getattr(schema.BuiltinOptions, name)
        table.builtinOptions = getattr(schema, f"{name}T")(**fields)
    return table
