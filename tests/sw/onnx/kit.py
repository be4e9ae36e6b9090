"""Writes small ONNX models, and compares what LiteNPU makes of them with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import litenpu
from litenpu.models import read_model
from litenpu.quantiser.floats import evaluate


class Net:
    """`net.Relu(x)` adds a node and gives its output's name. Operands that are not names are constants."""

    def __init__(self, *shapes, opset=18):
        self.opset, self.nodes, self.constants = opset, [], []
        self.rng = np.random.default_rng(0)
        self.inputs = [
            helper.make_tensor_value_info(f"x{number}", TensorProto.FLOAT, shape)
            for number, shape in enumerate(shapes)
        ]

    def __getattr__(self, kind):
        def add(*operands, outputs=1, **attributes):
            names = [f"{kind.lower()}{len(self.nodes)}_{number}" for number in range(outputs)]
            self.nodes.append(helper.make_node(kind, list(map(self._name, operands)), names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def normal(self, *shape):
        return self.rng.normal(0, 0.5, shape).astype(np.float32)

    def model(self, outputs):
        names = [outputs] if isinstance(outputs, str) else outputs
        results = [helper.make_empty_tensor_value_info(name) for name in names]
        graph = helper.make_graph(self.nodes, "net", self.inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)

    def save(self, outputs, path):
        onnx.save(self.model(outputs), path)
        return path

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name


def standard(path):
    """The model with 1 - Erf for each Erfc, which tf2onnx writes and ONNX Runtime does not know."""
    model, nodes = onnx.load(path), []
    for node in model.graph.node:
        if node.op_type == "Erfc":
            one, erf = f"{node.name}/one", f"{node.name}/erf"
            nodes.append(helper.make_node("Constant", [], [one], value_float=1.0))
            nodes += [
                helper.make_node("Erf", node.input, [erf]),
                helper.make_node("Sub", [one, erf], node.output),
            ]
        else:
            nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model.SerializeToString()


def runtime(path):
    """A function from a sample's arrays to ONNX Runtime's outputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # Its fused integer kernels saturate on some processors. Without them it follows the standard.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(standard(path), options)
    names = [each.name for each in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def random_samples(graph, count=12):
    rng = np.random.default_rng(1)
    return tuple(rng.random((count, *tensor.shape), np.float32) - 0.3 for tensor in graph.inputs)


def assert_close(found, expected, share):
    """No element is off by more than `share` of the expected values' extent."""
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=share * np.ptp(np.append(theirs, 0)))


def assert_same_meaning(path):
    """The float graph equals ONNX Runtime."""
    graph = read_model(path).graph
    sample = [each[0] for each in random_samples(graph)]
    values = evaluate(graph, sample)
    assert_close([values[tensor] for tensor in graph.outputs], runtime(path)(*sample), 1e-5)


def assert_like_runtime(path, bits=8, share=0.04, meaning=1e-5):
    """The float graph equals ONNX Runtime, and the calibrated model on the emulator comes close."""
    graph, reference = read_model(path).graph, runtime(path)
    samples = random_samples(graph)
    with litenpu.connect("emulator") as npu:
        model = npu.load(path, calibrate=samples, bits=bits)
        for sample in list(zip(*samples, strict=True))[:3]:
            expected, values = reference(*sample), evaluate(graph, sample)
            assert_close([values[tensor] for tensor in graph.outputs], expected, meaning)
            outputs = model.run(*sample).outputs
            assert [each.dtype for each in outputs] == [each.dtype for each in expected]
            assert_close(outputs, expected, share)
    return graph


def kinds(graph):
    return [operator.kind for operator in graph.operators]
