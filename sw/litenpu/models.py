"""From a model file of any format to an integer graph, and from there to an image for one board."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler import Compilation, compile_graph, compile_together, retarget
from litenpu.compiler.host import divide, float_operators
from litenpu.compiler.lowering import has_floats, needs_calibration
from litenpu.compiler.passes import simplify
from litenpu.errors import InputError
from litenpu.files import MAX_MODEL_BYTES, about, read_file
from litenpu.formats.boards import BOARDS, DEFAULT_BOARD, Board
from litenpu.graph import Graph
from litenpu.image import Image
from litenpu.importers import read_tflite
from litenpu.inputs.camera import Camera, with_camera
from litenpu.inputs.datasets import of_rows, open_steps
from litenpu.inputs.features import Features
from litenpu.inputs.pictures import Pixels
from litenpu.inputs.reader import Reader
from litenpu.quantiser import LayerError, Progress, Report, calibrate, check_operators, silently, sketch

log = logging.getLogger(__name__)

Samples = Path | NDArray[Any] | Sequence[NDArray[Any]]
"""Calibration samples: a file or folder, an array or list, or a tuple with an array for each input."""


@dataclass(frozen=True)
class Source:
    """A model read from `path`. A `.lnpu` file brings its `image`. So may calibration, with its `report`."""

    path: Path
    graph: Graph
    image: Image | None = None
    report: Report | None = None

    @property
    def errors(self) -> tuple[LayerError, ...]:
        return self.report.errors if self.report else ()

    def verdict(self) -> dict[str, Any]:
        """What calibration adds to a command's JSON."""
        return {"quantisation": self.report.as_json()} if self.report else {}

    def with_camera(self, camera: Camera | None, pixels: Pixels) -> "Source":
        """The model with that camera's frames in place of its pictures, if there is one."""
        if camera is None:
            return self
        with about(self.path):
            return replace(self, graph=with_camera(self.graph, camera, pixels), image=None)

    def compile(self, board: Board, *, fuse: bool = True) -> Image:
        with about(self.path):
            if self.image is not None and fuse:
                image = retarget(self.image, board)
            else:
                image = compile_graph(self.graph, board, fuse=fuse)
        if self.image and fuse and image is not self.image and self.image.is_in_group:
            log.warning(
                "%s was compiled again for this core, and no longer shares it with others.", self.path
            )
        _warn_of_host_parts(image)
        return image


def compile_sharing(sources: Sequence[Source], board: Board) -> list[Compilation]:
    """Compile models so that they stay warm while they take turns."""
    compiled = compile_together([(source.path, source.graph) for source in sources], board)
    for each in compiled:
        _warn_of_host_parts(each.image)
    return compiled


def _warn_of_host_parts(image: Image) -> None:
    for part, time in ((image.head, "before"), (image.tail, "after")):
        if part and (kinds := dict.fromkeys(operator.kind for operator in part.operators)):
            log.warning(
                "The host computes %s %s the device runs. Cycle counts and C arrays leave that out.",
                *(", ".join(kinds), time),
            )


def prepare_model(
    path: Path,
    samples: Samples | None = None,
    bits: int | None = None,
    pixels: Pixels | None = None,
    features: Features | None = None,
    *,
    board: Board = BOARDS[DEFAULT_BOARD],
    progress: Progress = silently,
) -> Source:
    """Read a model, and quantise its float operators with `samples`.

    Without `bits`, tensors get 16 bits where the output needs that and the cycles on `board` allow it.
    """
    if bits not in (None, 8, 16):
        raise InputError(f"Activations cannot have {bits} bits; choose 8 or 16.")
    source = read_model(path)
    with about(path):
        is_ready = not (needs_calibration(source.graph) if samples is None else has_floats(source.graph))
    if is_ready or source.image:
        if samples is not None or bits == 16:
            log.warning("%s runs as it is quantised, so --calibrate and --bits have no effect.", path)
        return source
    if samples is None:
        with about(path):
            check_operators(source.graph, bits)
        raise InputError(
            f"{path} {_why_calibrate(source.graph)}; pass --calibrate (in Python, calibrate=) with a .npy of "
            "typical inputs or a folder of pictures, so that it can be quantised."
        )
    reader = Reader.of(source.graph, pixels or Pixels(), features)
    if isinstance(samples, Path):
        dataset = open_steps(samples, reader)
    else:
        dataset = of_rows(samples if isinstance(samples, tuple) else [np.asarray(samples)], reader)
    with about(path):
        graph, report, image = calibrate(source.graph, dataset, bits, board, progress)
    return Source(path, graph, image, report)


def outline_model(path: Path, bits: int | None) -> Source:
    """A model for its cycles alone. Float operators get made-up ranges, so its results mean nothing."""
    source = read_model(path)
    with about(path):
        if not needs_calibration(source.graph):
            return source
        outline = Source(path, sketch(source.graph, bits))
    widening = "" if bits else " It may then widen tensors, to at most twice these cycles."
    log.info("These are the figures for int%d. Running the model needs --calibrate.%s", bits or 8, widening)
    return outline


def _why_calibrate(graph: Graph) -> str:
    conversions = [operator for operator in graph.operators if operator.kind == "QUANTIZE"]
    if any(operator.output.dtype.kind == "f" for operator in conversions):
        return "does not state every range that is needed"
    if not conversions:
        return "is a float model"
    left = float_operators(divide(simplify(graph, fuse=False)).core)
    if not left:
        return "keeps a float state that no one integer scale stands for"
    return f"has a float part ({', '.join(dict.fromkeys(operator.kind for operator in left))})"


def read_model(path: Path) -> Source:
    """Read a `.tflite`, `.onnx` or `.lnpu` file. A float model stays float."""
    data = read_file(path, MAX_MODEL_BYTES)
    suffix = path.suffix.lower()
    with about(path):
        if data[:4] == b"LNPU" or suffix == ".lnpu":
            image = Image.from_bytes(data)
            return Source(path, image.graph, image)
        if data[4:8] == b"TFL3" or suffix == ".tflite":
            return Source(path, read_tflite(data))
        if suffix == ".onnx":
            return Source(path, _read_onnx(data, path.parent))
    raise InputError(f"{path} is not a model that LiteNPU reads; give a .tflite, .onnx or .lnpu file.")


def _read_onnx(data: bytes, folder: Path) -> Graph:
    try:
        from litenpu.importers.onnx import read_onnx
    except ModuleNotFoundError as error:
        raise InputError(f"Reading ONNX needs the package {error.name}; run `pip install onnx`.") from None
    return read_onnx(data, folder)
