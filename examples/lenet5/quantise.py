"""Quantise the trained models with LiteNPU's calibration, and write them as int8 `.tflite` files.

    python -m examples.lenet5.quantise

It also picks the digits that `litenpu demo` shows, and a hundred as calibration samples for other models.
"""

from pathlib import Path

import numpy as np

from examples.lenet5.digits import training_digits
from litenpu.cli.demo import DIGITS, MODEL
from litenpu.graph import Graph
from litenpu.models import prepare_model
from tests.kit.writer import write_tflite

HERE = Path(__file__).parent
SHOWN = (2, 0, 7, 4, 9)


def without_float_edges(graph: Graph) -> Graph:
    """Calibration leaves a QUANTIZE first and a DEQUANTIZE last, which an int8 model does without."""
    first, *operators, last = graph.operators
    return Graph(first.outputs, (last.input(0),), tuple(operators))


def main() -> None:
    pixels, classes = training_digits()
    for name, path in (("modern", MODEL), ("original", HERE / "original_int8.tflite")):
        source = prepare_model(HERE / f"{name}_float.onnx", pixels)
        path.write_bytes(write_tflite(without_float_edges(source.graph)))
    shown = [pixels[classes == number][0] for number in SHOWN]
    np.save(DIGITS, np.rint(np.stack(shown)[..., 0] * 255).astype(np.uint8))
    samples = np.rint(pixels[:: len(pixels) // 100, 2:-2, 2:-2, 0] * 255)
    np.save(HERE / "samples.npy", samples.astype(np.uint8))


if __name__ == "__main__":
    main()
