"""Puts the conversion of a camera's frames before a model, so that the core does it."""

import logging
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.errors import InputError
from litenpu.formats.commands import Region
from litenpu.formats.frames import PIXEL_FORMATS
from litenpu.graph import Graph, Operator, Quantisation, Tensor
from litenpu.image import Port
from litenpu.inputs.pictures import Frame, Pixels
from litenpu.inputs.placement import Placement
from litenpu.inputs.ranges import range_warning

log = logging.getLogger(__name__)

MAX_SIDE = 4096
MAX_PITCH = 4 * MAX_SIDE


@dataclass(frozen=True)
class Camera:
    """The frames that a model is to take in place of its own input.

    `format` is a name such as "rgb565" or "yuyv". `pitch` is the bytes from one row to the next, if there are
    more than its pixels take. `crop` is the left, top, width and height of the part to use.
    """

    format: str
    width: int
    height: int
    pitch: int | None = None
    crop: tuple[int, int, int, int] | None = None

    def __post_init__(self) -> None:
        if self.format not in PIXEL_FORMATS:
            raise InputError(f"There is no pixel format {self.format!r}; choose {', '.join(PIXEL_FORMATS)}.")
        size = f"{self.width}x{self.height}"
        if not all(_is_within(side, 1, MAX_SIDE) for side in (self.width, self.height)):
            raise InputError(f"A frame cannot be {size}; give a width and a height from 1 to {MAX_SIDE}.")
        if PIXEL_FORMATS[self.format].kind == "422" and self.width % 2:
            raise InputError(f"The pixels of {self.format} come in pairs; give an even width.")
        if self.pitch is not None and not _is_within(self.pitch, self.row_bytes, MAX_PITCH):
            raise InputError(
                f"The pitch counts bytes, and cannot be {self.pitch}; give from {self.row_bytes}, "
                f"which a row of {self.format} takes, to {MAX_PITCH}."
            )
        if self.crop is not None and not self._holds(self.crop):
            raise InputError(
                f"The crop {self.crop} is no part of {size} pixels; give its left, top, width and height."
            )

    def _holds(self, crop: tuple[int, ...]) -> bool:
        return np.shape(crop) == (4,) and all(
            _is_within(start, 0, side) and _is_within(length, 1, side - start)
            for start, length, side in zip(crop[:2], crop[2:], (self.width, self.height), strict=True)
        )

    @property
    def row_bytes(self) -> int:
        return self.width * PIXEL_FORMATS[self.format].pixel_bytes

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a frame's bytes."""
        if self.pitch in (None, self.row_bytes):
            return int(self.height), int(self.width), PIXEL_FORMATS[self.format].pixel_bytes
        return int(self.height), int(self.pitch or 0)


def _is_within(number: object, low: int, high: int) -> bool:
    return isinstance(number, Integral) and low <= int(number) <= high


def with_camera(graph: Graph, camera: Camera, pixels: Pixels) -> Graph:
    """The integer model with frames in place of its input of pictures."""
    if any(operator.kind == "CAMERA" for operator in graph.operators):
        raise InputError(
            "It takes a camera's frames already; leave --camera out, or give the model's own file."
        )
    given, frame = _picture_input(graph)
    entry, order, skipped = _entry(graph, given, frame)
    placed = _place(camera, frame, pixels.resize)
    levels, quantisation = _levels(entry, frame, pixels), entry.quantisation
    if entry.dtype == np.uint8:
        levels = (levels ^ 128).view(np.int8)
        quantisation = Quantisation((entry.scale,), (entry.zero_point - 128,))
    log.info("The core makes frames of %s into %s, with %s.", camera.format, frame, pixels.describe())

    source = Tensor("frame", camera.shape, np.dtype(np.uint8))
    shape = (1, frame.height, frame.width, frame.channels)
    made = Tensor(f"{given.name}/picture", shape, levels.dtype, quantisation)
    places = {"size": shape[1:3], "source": placed.source, "target": placed.target}
    constants = [_constant(name, np.array(values, np.int32)) for name, values in places.items()]
    options = {"format": camera.format, "width": int(camera.width)}
    operators = [Operator("CAMERA", (source, *constants, _constant("levels", levels)), (made,), options)]

    def then(kind: str, result: Tensor, *constants: Tensor) -> None:
        operators.append(Operator(kind, (operators[-1].output, *constants), (result,)))

    if order != (0, 1, 2, 3):
        turned = replace(made, shape=tuple(shape[axis] for axis in order))
        then("TRANSPOSE", turned, _constant("order", np.array(order, np.int32)))
    if entry.dtype != made.dtype:
        then("QUANTIZE", replace(entry, shape=operators[-1].output.shape))
    if operators[-1].output.shape != entry.shape:
        then("RESHAPE", entry, _constant("shape", np.array(entry.shape, np.int32)))
    operators[-1] = replace(operators[-1], outputs=(entry,))
    inputs = tuple(source if tensor is given else tensor for tensor in graph.inputs)
    own = (operator for operator in graph.operators if operator not in skipped)
    return replace(graph, inputs=inputs, operators=(*operators, *own))


def _constant(name: str, values: NDArray[Any]) -> Tensor:
    return Tensor(f"frame/{name}", values.shape, values.dtype, data=values)


def _picture_input(graph: Graph) -> tuple[Tensor, Frame]:
    """Beside an input with rows and columns, a vector is not taken for a square picture."""
    found = [(tensor, frame) for tensor in graph.inputs if (frame := Frame.of(tensor)) and frame.channels < 4]
    found = [pair for pair in found if len(pair[0].shape) == max(len(tensor.shape) for tensor, _ in found)]
    if len(found) != 1:
        shapes = " and ".join(str(tensor.shape) for tensor in graph.inputs)
        raise InputError(f"--camera needs one input that holds a grey or RGB picture, and it has {shapes}.")
    return found[0]


def _entry(graph: Graph, given: Tensor, frame: Frame) -> tuple[Tensor, tuple[int, ...], list[Operator]]:
    """The quantised tensor for the core to write, its axes as those of NHWC, and the operators before it."""
    tensor, skipped, readers = given, [], graph.readers()
    order: tuple[int, ...] = (0, 3, 1, 2) if frame.channels_first else (0, 1, 2, 3)
    for operator in graph.operators:
        if operator.optional(0) is not tensor or readers[tensor] > 1 or len(operator.outputs) != 1:
            continue
        is_float, axes = tensor.dtype.kind == "f", operator.optional(1)
        if operator.kind == "TRANSPOSE" and tensor.shape == _shape_in(order, frame) and _is_order(axes):
            order = tuple(order[axis] for axis in operator.input(1).values)
        elif not is_float or operator.kind not in ("QUANTIZE", "RESHAPE", "EXPAND_DIMS", "SQUEEZE"):
            break
        tensor = operator.output
        skipped.append(operator)
    if tensor.dtype.name not in ("int8", "uint8", "int16") or tensor.quantisation is None:
        raise InputError(
            f"The core cannot make {tensor.name!r}, which is {tensor.dtype} with no scale; for --camera, "
            "pass --calibrate, or give --mean and --std in place of what precedes the first QUANTIZE."
        )
    return tensor, order, skipped


def _shape_in(order: tuple[int, ...], frame: Frame) -> tuple[int, ...]:
    return tuple((1, frame.height, frame.width, frame.channels)[axis] for axis in order)


def _is_order(axes: Tensor | None) -> bool:
    is_list = axes is not None and axes.data is not None and axes.dtype.kind == "i"
    return is_list and axes is not None and np.array_equal(np.sort(axes.values, axis=None), range(4))


def _place(camera: Camera, frame: Frame, resize: str | None) -> Placement:
    """As for a picture of the crop, in whole pixels."""
    left, top, width, height = camera.crop or (0, 0, camera.width, camera.height)
    method = resize or ("pad" if frame.pads_digit(height, width) else "stretch")
    across, down = width, height
    if method == "crop":
        across = max(1, min(width, height * frame.width // frame.height))
        down = max(1, min(height, width * frame.height // frame.width))
    left, top = left + (width - across) // 2, top + (height - down) // 2
    placed = Placement.of((width, height), (frame.width, frame.height), method)
    return replace(
        placed, picture=(camera.width, camera.height), source=(left, top, left + across, top + down)
    )


def camera_view(graph: Graph) -> tuple[Frame, Placement] | None:
    """If a compiled model takes a camera's frames: its own picture, and where a frame lies in that."""
    for operator in (each for each in graph.operators if each.kind == "CAMERA"):
        _, height, width, channels = operator.output.shape
        source, target = (tuple(operator.input(position).values.tolist()) for position in (2, 3))
        size = operator.options["width"], operator.input(0).shape[0]
        return Frame(height, width, channels), Placement(size, (width, height), source, target)
    return None


def _levels(entry: Tensor, frame: Frame, pixels: Pixels) -> NDArray[Any]:
    """For each channel, what a picture's 256 levels become on the host."""
    ramp = np.arange(256, dtype=np.float32)[None, :, None].repeat(frame.channels, axis=2) / np.float32(255)
    reals = pixels.normalise(ramp, replace(frame, channels_first=False))[0].T
    port = Port(entry.name, entry.shape, entry.dtype, entry.quantisation, Region.INPUT, 0)
    if warning := range_warning(reals, port):
        log.warning("%s", warning)
    return np.ascontiguousarray(port.quantise(reals))
