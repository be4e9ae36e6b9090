"""The Python interface: connect to a target, load models, run them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps

from litenpu.answers.boxes import Box, Limits
from litenpu.client.answers import Answer, Decoder
from litenpu.client.session import Result, Session
from litenpu.client.targets import choose_board, open_device
from litenpu.errors import InputError
from litenpu.formats.boards import DEFAULT_BOARD
from litenpu.graph import Tensor
from litenpu.inputs.camera import Camera
from litenpu.inputs.features import Features
from litenpu.inputs.fitting import fit_all
from litenpu.inputs.pictures import Pixels
from litenpu.inputs.reader import Reader
from litenpu.models import Source, compile_sharing, prepare_model

__all__ = ["NPU", "Answer", "Box", "Camera", "Model", "Result", "TensorInfo", "connect"]


@dataclass(frozen=True)
class TensorInfo:
    """An input or output. For a quantised one, real = scale * (value - zero_point)."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float | None = None
    zero_point: int | None = None


class Model:
    """A model on a device, made by `NPU.load`."""

    def __init__(self, npu: "NPU", source: Source, session: Session, reader: Reader) -> None:
        self.quantisation = source.verdict().get("quantisation")
        """After calibration, the verdict, as in the command line's JSON."""
        self._npu = npu
        self._source = source
        self._session = session
        self._reader = reader

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(map(_describe, self._session.image.graph.inputs))

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(map(_describe, self._session.image.graph.outputs))

    def run(self, *inputs: ArrayLike) -> Result:
        """Run one inference on one array for each input, with or without the batch dimension.

        An array of the input's own type is used as it is. A float array for a quantised input is quantised.
        If the model keeps state, calls are its consecutive steps, and one that raises is no step.
        """
        self._npu._check_open()
        return self._session.run(fit_all(inputs, self._session.image.graph.inputs))

    def run_many(self, inputs: Iterable[Any]) -> Iterator[Result]:
        """Yield what `run` would for each item: an array, or a tuple of one for each input.

        The device computes one while the next is on its way, so up to 32 items are taken ahead if they come
        at once. An item is a step only when its result is taken, and between results the device is free.
        """
        ports = self._session.image.graph.inputs

        def samples() -> Iterator[Sequence[NDArray[Any]]]:
            for item in inputs:
                is_several = isinstance(item, tuple) or (isinstance(item, list) and len(ports) > 1)
                yield fit_all(item if is_several else (item,), ports)

        self._npu._check_open()
        for result in self._session.run_many(samples()):
            yield result
            self._npu._check_open()

    def reset(self) -> None:
        """Make the next run the model's first step. A model without state is not changed."""
        self._npu._check_open()
        self._session.reset()

    def answer(
        self,
        source: str | os.PathLike[str] | Image.Image | NDArray[Any],
        *,
        decode: str | None = None,
        min_score: float | None = None,
        iou: float | None = None,
        max_boxes: int | None = None,
        rate: int | None = None,
    ) -> Answer:
        """Do as `litenpu run` does with one INPUT: a file, a Pillow image or an array.

        `decode` is "yolo" for boxes or "mask". A streaming model steps through a recording, from its start.
        With a `rate` in Hz, the array is a recording's samples.
        """
        self._npu._check_open()
        decoder = Decoder(self._session.image.graph, decode, Limits(min_score, iou, max_boxes))
        if rate is not None:
            reading = self._reader.open_sound(np.asarray(source), rate)
        elif isinstance(source, Image.Image):
            upright = ImageOps.exif_transpose(source)
            reading = self._reader.open_picture(lambda: upright)
        elif isinstance(source, str | os.PathLike):
            reading = self._reader.open(Path(source))
        else:
            reading = self._reader.open_arrays([np.array(source)])
        if reading.is_recording:
            self._session.reset()
        return decoder.answer(reading, list(self._session.run_many(reading.steps)))


class NPU:
    """A connection, made by `connect`. Close it, or use it in a `with` block."""

    def __init__(self, target: str, board: str, array: str | None) -> None:
        self._resources = ExitStack()
        self._device = self._resources.enter_context(open_device(target, choose_board(board, array)))
        self._is_open = True

    def load(
        self,
        path: str | os.PathLike[str],
        *,
        calibrate: str | os.PathLike[str] | NDArray[Any] | Sequence[NDArray[Any]] | None = None,
        bits: int | None = None,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        resize: str | None = None,
        features: str | None = None,
        feature_step: int | None = None,
        camera: Camera | None = None,
    ) -> Model:
        """Compile a `.tflite`, `.onnx` or `.lnpu` file for this device, and load it beside earlier models.

        A float model needs `calibrate`: an array of samples (a tuple of such arrays for several inputs), or
        the path of a file or folder of them. Its activations get `bits` bits, 8 or 16, or by default 16
        only where the output needs that. `Model.quantisation` says how good the result is.

        The other arguments are the command line's options. They say how pictures and recordings become the
        model's values, for `calibrate` and for `Model.answer`. With `camera`, the model takes its frames.
        """
        self._check_open()
        samples = Path(calibrate) if isinstance(calibrate, str | os.PathLike) else calibrate
        pixels = Pixels(tuple(np.ravel(mean).tolist()), tuple(np.ravel(std).tolist()), resize)
        sound = Features.of(features, feature_step)
        source = prepare_model(Path(path), samples, bits, pixels, sound, board=self._device.board)
        if source.report:
            source.report.announce()
        source = source.with_camera(camera, pixels)
        session = Session.load(self._device, source.compile(self._device.board))
        return Model(self, source, session, Reader.of(source.graph, pixels, sound))

    def share(self, *models: Model) -> None:
        """Compile loaded models again, together, so that each stays warm while the others run.

        A model with state starts again from its first step.
        """
        self._check_open()
        if not models or not all(isinstance(model, Model) and model._npu is self for model in models):
            raise InputError(
                "Only models that this connection has loaded can share it; give each as an argument."
            )
        compiled = compile_sharing([model._source for model in models], self._device.board)
        sessions = [Session.load(self._device, each.image) for each in compiled]
        for model, session in zip(models, sessions, strict=True):
            model._session = session

    def close(self) -> None:
        """Release the device, and stop the simulator if this connection started one."""
        self._is_open = False
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if not self._is_open:
            raise InputError("The connection is closed; connect again and load the model.")


def connect(target: str = "sim", *, board: str = DEFAULT_BOARD, array: str | None = None) -> NPU:
    """Connect to "sim", "emulator", a serial port's path, "udp://ADDRESS", or a litex_server's "HOST:PORT".

    `board` and `array` (such as "8x8") choose what is simulated or emulated. A remote device reports its own.
    """
    return NPU(target, board, array)


def _describe(tensor: Tensor) -> TensorInfo:
    if tensor.dtype.kind == "f" or tensor.quantisation is None:
        return TensorInfo(tensor.name, tensor.shape, tensor.dtype)
    return TensorInfo(tensor.name, tensor.shape, tensor.dtype, tensor.scale, tensor.zero_point)
