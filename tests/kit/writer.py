"""Writes a `Graph` as a `.tflite` file, with TFLite Micro's own schema classes."""

from dataclasses import replace

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

from litenpu.graph import Graph, Operator, Tensor

OPTION_TABLES = {
    "AVERAGE_POOL_2D": "Pool2D",
    "MAX_POOL_2D": "Pool2D",
    "SVDF": "SVDF",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "BATCH_MATMUL": "BatchMatMul",
    "L2_NORMALIZATION": "L2Norm",
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL", "REDUCE_ANY"), "Reducer"),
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


def write_tflite(graph, *others):
    """The bytes of the model file. A state becomes a variable operand where it can, or else a resource.

    `others` are further subgraphs.
    """
    graph, variables, starts = _in_place(graph)
    graphs = [graph, Graph((), (), starts)] if starts else [graph, *others]
    kinds = list(dict.fromkeys(operator.kind for each in graphs for operator in each.operators))
    buffers = [schema.BufferT()]
    model = schema.ModelT(
        version=3,
        operatorCodes=list(map(_code, kinds)),
        subgraphs=[_subgraph(each, kinds, buffers, variables) for each in graphs],
        buffers=buffers,
    )
    return pack(model)


def _code(kind):
    name, _, custom = kind.partition(" ")
    number = getattr(schema.BuiltinOperator, name)
    return schema.OperatorCodeT(min(number, 127), custom.strip("'") or None, builtinCode=number)


def handle(name, container=""):
    """A VAR_HANDLE operator."""
    options = {"container": container, "shared_name": name}
    return Operator("VAR_HANDLE", (), (Tensor(f"{name} (handle)", (), np.dtype(object)),), options)


def _in_place(graph):
    """The graph as TFLite has it, its variable tensors, and the operators that run once."""
    operators = [each for each in graph.operators if each.inputs or each.outputs or each.options]
    variables, first, last, starts = {}, [], [], []
    for number, state in enumerate(graph.states):
        maker = next((each for each in operators if state.after in each.outputs), None)
        if maker and maker.kind.endswith(("LSTM", "RNN", "SVDF")) and state.before in maker.inputs:
            variables[state.after] = state.before
            continue
        if maker and "CIRCULAR_BUFFER" in maker.kind:
            operators[operators.index(maker)] = replace(
                maker, inputs=maker.inputs[:1], outputs=(state.before,)
            )
            variables[state.after] = state.before
            continue
        named, start = handle(f"state {number}"), replace(state.before, data=state.initial)
        first += [named, Operator("READ_VARIABLE", named.outputs, (state.before,))]
        last.append(Operator("ASSIGN_VARIABLE", (named.output, state.after), ()))
        starts += [named, Operator("ASSIGN_VARIABLE", (named.output, start), ())]
    once = [Operator("CALL_ONCE", (), (), {"init_subgraph_index": 1})] if starts else []
    operators = [
        replace(each, outputs=tuple(t for t in each.outputs if t not in variables)) for each in operators
    ]
    graph = Graph(graph.inputs, graph.outputs, (*once, *first, *operators, *last))
    return graph.with_tensors(variables), set(variables.values()), tuple(starts)


def _subgraph(graph, kinds, buffers, variables):
    numbers = {tensor: number for number, tensor in enumerate(tensors_of(graph))}
    return schema.SubGraphT(
        tensors=[_tensor(tensor, buffers, tensor in variables) for tensor in numbers],
        inputs=[numbers[tensor] for tensor in graph.inputs],
        outputs=[numbers[tensor] for tensor in graph.outputs],
        operators=[_operator(operator, kinds, numbers) for operator in graph.operators],
    )


def pack(model):
    """The file for one of the schema's model objects."""
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _tensor(tensor, buffers, is_variable):
    kind = "RESOURCE" if tensor.dtype == object else tensor.dtype.name.upper()
    table = schema.TensorT(list(tensor.shape), getattr(schema.TensorType, kind))
    table.name, table.isVariable = tensor.name, is_variable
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
    if operator.kind.startswith("CUSTOM "):
        table.customOptions = list(flexbuffers.Dumps(dict(operator.options))) if operator.options else None
    elif operator.options:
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
