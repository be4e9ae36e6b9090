"""The Python interface: connect to a target, load models, run them."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenpu.client.session import Result, Session
from litenpu.client.targets import choose_board, open_device
from litenpu.errors import InputError
from litenpu.formats.boards import DEFAULT_BOARD
from litenpu.image import Port
from litenpu.inputs.fitting import fit_all
from litenpu.models import prepare_model

__all__ = ["NPU", "Model", "Result", "TensorInfo", "connect"]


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

    def __init__(self, npu: "NPU", session: Session) -> None:
        self._npu = npu
        self._session = session

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(map(_describe, self._session.image.inputs))

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(map(_describe, self._session.image.outputs))

    def run(self, *inputs: ArrayLike) -> Result:
        """Run one inference on one array for each input, with or without the batch dimension.

        An array of the input's own type is used as it is. A float array for a quantised input is quantised.
        """
        self._npu._check_open()
        return self._session.run(fit_all(inputs, self._session.image.graph.inputs))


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
        bits: int = 8,
    ) -> Model:
        """Compile a `.tflite`, `.onnx` or `.lnpu` file for this device, and load it beside earlier models.

        A float model needs `calibrate`: an array of samples (a tuple of such arrays for several inputs), or
        the path of a file or folder of them. Its activations get `bits` bits, 8 or 16.
        """
        self._check_open()
        samples = Path(calibrate) if isinstance(calibrate, str | os.PathLike) else calibrate
        source = prepare_model(Path(path), samples, bits)
        return Model(self, Session.load(self._device, source.compile(self._device.board)))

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
    """Connect to "sim", "emulator", or the "HOST:PORT" of a litex_server.

    `board` and `array` (such as "8x8") choose what is simulated or emulated. A remote device reports its own.
    """
    return NPU(target, board, array)


def _describe(port: Port) -> TensorInfo:
    if port.outer is not None:
        return TensorInfo(port.outer.name, port.outer.shape, port.outer.dtype)
    if port.quantisation is None:
        return TensorInfo(port.name, port.shape, port.dtype)
    return TensorInfo(
        port.name, port.shape, port.dtype, port.quantisation.scale, port.quantisation.zero_point
    )
