"""Models that end in TFLite_Detection_PostProcess."""

from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from tests.kit.graphs import GraphBuilder
from tests.kit.writer import pack, schema, write_tflite

UNFUSED = {"fused_activation_function": "NONE"}
OPTIONS = {
    "max_detections": 10,
    "max_classes_per_detection": 1,
    "num_classes": 3,
    "nms_score_threshold": 0.3,
    "nms_iou_threshold": 0.5,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def ssd(g, offsets, scores, anchors=None, *, shaped=True, order=(0, 1, 2, 3), **options):
    """The file for the graph in `g`, with the operator behind these two of its tensors."""
    options, count = OPTIONS | options, offsets.shape[1]
    if anchors is None:
        anchors = np.hstack([g.rng.uniform(0.2, 0.8, (count, 2)), g.rng.uniform(0.2, 0.5, (count, 2))])
    if offsets.dtype == np.uint8:
        anchors = g.constant(count, 4, values=np.rint(anchors * 200), scale=1 / 200, zero_point=0)
    else:
        anchors = replace(g.tensor((count, 4), dtype="float32"), data=np.asarray(anchors, np.float32))
    rows = options["max_detections"] * options["max_classes_per_detection"]
    shapes = [(1, rows, 4), (1, rows), (1, rows), (1,)] if shaped else [()] * 4
    outputs = tuple(g.tensor(shape, dtype="float32") for shape in shapes)
    g.operator("CUSTOM", (offsets, scores, anchors), outputs)
    model = schema.ModelT.InitFromPackedBuf(write_tflite(g.graph(*(outputs[n] for n in order))), 0)
    model.operatorCodes[-1].customCode = "TFLite_Detection_PostProcess"
    model.subgraphs[0].operators[-1].customOptions = list(flexbuffers.Dumps(options))
    return pack(model)


def ssd_model(path, dtype, **options):
    """For 8x8 pictures. TensorFlow 1 hands the operator uint8, and TensorFlow 2 dequantises its int8."""
    g = GraphBuilder(1, dtype)
    x = g.input(1, 8, 8, 3, scale=1 / 255, zero_point=np.iinfo(dtype).min)

    def mixed(scale, zero_point):
        factors = g.constant(1, 8, 8, 4, scale=scale, zero_point=zero_point)
        wide = g.concatenate([x, g.slice(x, *[slice(None)] * 3, slice(1))])
        product = g.reshape(g.operator("MUL", (wide, factors), g.like(factors), **UNFUSED), 1, 64, 4)
        return product if dtype == "uint8" else real(g, product)

    path.write_bytes(ssd(g, mixed(1 / 64, x.zero_point + 128), mixed(1 / 256, x.zero_point), **options))
    return path


def real(g, tensor):
    return g.operator("DEQUANTIZE", (tensor,), g.tensor(tensor.shape, dtype="float32"))
