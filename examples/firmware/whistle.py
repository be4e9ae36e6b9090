"""Writes whistle.onnx, which stands for a wake word: it scores 64 samples for a tone with a period of 8."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

SAMPLES, PERIOD = 64, 8

phases = 2 * np.pi * (np.arange(SAMPLES)[:, None] / PERIOD + np.arange(4) / 4)
constants = {
    "waves": np.rint(127 * np.sin(phases)).astype(np.int8),
    "ones": np.ones((4, 1), np.int8),
    "wave_step": np.float32(1 / 127 / SAMPLES),
    "one": np.float32(1),
    "step": np.float32(1 / 128),
    "zero": np.int8(0),
}


def quantised(name: str, result: str) -> list[onnx.NodeProto]:
    return [
        helper.make_node("QuantizeLinear", [name, "step", "zero"], [f"{name}_int8"]),
        helper.make_node("DequantizeLinear", [f"{name}_int8", "step", "zero"], [result]),
    ]


nodes = [
    helper.make_node("DequantizeLinear", ["waves", "wave_step", "zero"], ["filters"]),
    helper.make_node("DequantizeLinear", ["ones", "one", "zero"], ["summing"]),
    *quantised("sound", "samples"),
    helper.make_node("MatMul", ["samples", "filters"], ["matches"]),
    helper.make_node("Relu", ["matches"], ["positive"]),
    *quantised("positive", "strengths"),
    helper.make_node("MatMul", ["strengths", "summing"], ["total"]),
    *quantised("total", "score"),
]
graph = helper.make_graph(
    nodes,
    "whistle",
    [helper.make_tensor_value_info("sound", onnx.TensorProto.FLOAT, [1, SAMPLES])],
    [helper.make_tensor_value_info("score", onnx.TensorProto.FLOAT, [1, 1])],
    [numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()],
)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
onnx.save(model, Path(__file__).with_suffix(".onnx"))
