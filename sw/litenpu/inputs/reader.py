"""Makes a model's arrays from a file or from a row of a data set, and says once how it did so."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from litenpu.errors import InputError
from litenpu.files import MAX_DATA_BYTES, about, read_file
from litenpu.graph import Graph, Tensor
from litenpu.inputs.arrays import is_numpy, read_arrays, read_raw, wrong_size
from litenpu.inputs.depth import is_deep, to_unit_range
from litenpu.inputs.features import Features, likely_kind
from litenpu.inputs.fitting import fit, in_order, squeezed
from litenpu.inputs.pictures import DIGIT, Frame, Pixels, as_rgb, decode
from litenpu.inputs.placement import Placement
from litenpu.inputs.sound import as_sound, decode_sound, is_sound

log = logging.getLogger(__name__)

Sample = list[NDArray[Any]]
"""One array for each of a model's inputs, as `fit` gives it."""

_RESIZED = {"stretch": "stretched to", "crop": "scaled and cropped to", "pad": "padded with black to"}


@dataclass(frozen=True)
class Reading:
    """One INPUT. It has several steps only for a model with state."""

    steps: Sequence[Sample]
    is_recording: bool = False
    seconds: Sequence[float] = ()
    """For a streaming model, when each step's sound ends."""
    placement: Placement | None = None
    picture: Callable[[], Image.Image] | None = None
    """Gives it upright and in RGB. A file is read again for that, so that many need little memory."""


class Reader:
    """Reads samples for the model whose inputs are `tensors`."""

    def __init__(
        self,
        tensors: Sequence[Tensor],
        pixels: Pixels,
        features: Features | None = None,
        *,
        has_state: bool = False,
    ) -> None:
        self.tensors = tensors
        self.pixels = pixels
        self.features = features
        self.has_state = has_state
        self._said: set[str] = set()

    @classmethod
    def of(cls, graph: Graph, pixels: Pixels, features: Features | None) -> "Reader":
        return cls(graph.inputs, pixels, features, has_state=bool(graph.states))

    def read(self, path: Path) -> Sample:
        """A file's first step."""
        return self.open(path).steps[0]

    def open(self, path: Path) -> Reading:
        """A picture, a recording, a `.npy`, a `.npz` or a raw file."""
        data = read_file(path, MAX_DATA_BYTES)
        with about(path):
            if (rows := self.raw_rows(path, data)) is not None:
                if len(rows) > 1:
                    raise wrong_size(data, self.tensors[0])
                return self.open_arrays([rows[0]])
            if is_numpy(data):
                return self.open_arrays(in_order(read_arrays(data), self.tensors))
            if is_sound(path, data):
                return self.open_sound(*decode_sound(data))
            return self.open_picture(lambda: decode(read_file(path, MAX_DATA_BYTES)))

    def open_arrays(self, arrays: Sequence[NDArray[Any]]) -> Reading:
        if len(arrays) == 1 and _is_pixels(arrays[0], self._only_input()):
            return self.open_picture(lambda: self._as_picture(arrays[0], self.tensors[0]))
        if self.has_state and _are_steps(arrays, self.tensors):
            self._say("The first axis is taken as the model's steps.")
            return Reading([self.convert(step) for step in zip(*arrays, strict=True)])
        return Reading([self.convert(arrays)])

    def open_picture(self, load: Callable[[], Image.Image]) -> Reading:
        def shown() -> Image.Image:
            picture = load()
            return as_rgb(to_unit_range(picture)[0] if is_deep(picture) else picture)

        tensor, picture = self._only_input(), load()
        placement = self.pixels.place(picture, _frame(tensor))
        self._say_if_no_recording()
        return Reading([[self._from_picture(picture, tensor)]], placement=placement, picture=shown)

    def open_sound(self, samples: NDArray[Any], rate: int) -> Reading:
        tensor = self._only_input()
        if self.features is None:
            raise InputError(
                "A recording needs the features that the model was trained on; pass --features "
                f"(in Python, features=), which for this input may be {likely_kind(tensor)}."
            )
        if self.pixels != Pixels():
            self._say("--mean, --std and --resize apply to pictures only.")
        sound = as_sound(samples, rate, self._say)
        steps, seconds = self.features.steps(sound, tensor, self.has_state, self._say)
        return Reading([[step] for step in steps], is_recording=True, seconds=seconds)

    def _only_input(self) -> Tensor:
        if len(self.tensors) != 1:
            raise InputError(f"The model has {len(self.tensors)} inputs; give a .npz with all of them.")
        return self.tensors[0]

    def raw_rows(self, path: Path, data: bytes) -> NDArray[Any] | None:
        """The samples in `data`, if it is a raw file."""
        rows = read_raw(path, data, self.tensors)
        if rows is not None:
            self._say(f"Raw files are taken as the input's own {rows.dtype.name} of shape {rows.shape[1:]}.")
        return rows

    def convert(self, arrays: Sequence[NDArray[Any]], *, pad_digits: bool = False) -> Sample:
        """The sample for one array an input. uint8 arrays are pixels, unless that is the input's type."""
        self._say_if_no_recording()
        pairs = zip(arrays, self.tensors, strict=True)
        return [self._from_array(array, tensor, pad_digits) for array, tensor in pairs]

    def _from_picture(self, picture: Image.Image, tensor: Tensor) -> NDArray[Any]:
        frame = _frame(tensor)
        if is_deep(picture):
            picture, white = to_unit_range(picture)
            self._say(f"Pixels of more than 8 bits are taken to span 0..{white}.")
        is_resized = picture.size != (frame.width, frame.height)
        verb = _RESIZED[self.pixels.method(picture, frame)] if is_resized else "read as"
        self._say(f"Pictures are {verb} {frame}, with {self.pixels.describe()}.")
        if picture.has_transparency_data and frame.channels < 4:
            self._say("Transparent pixels are black.")
        return fit(self.pixels.convert(picture, frame).reshape(tensor.shape), tensor)

    def _from_array(self, array: NDArray[Any], tensor: Tensor, pad_digits: bool) -> NDArray[Any]:
        frame = Frame.of(tensor)
        is_digit = frame is not None and squeezed(array.shape) == DIGIT and frame.pads_digit(*DIGIT)
        if _is_pixels(array, tensor) or (array.dtype == np.uint8 and is_digit and pad_digits):
            return self._from_picture(self._as_picture(array, tensor), tensor)
        if is_digit and pad_digits:
            self._say("28x28 digits are padded to 32x32.")
            black = tensor.quantisation.zero_point if tensor.quantisation and array.dtype.kind != "f" else 0
            array = np.pad(array.reshape(DIGIT), 2, constant_values=black)
        if self.pixels != Pixels():
            self._say("Arrays are used as they are: --mean, --std and --resize apply to pictures only.")
        return fit(array, tensor)

    def _as_picture(self, array: NDArray[Any], tensor: Tensor) -> Image.Image:
        """The pixels of a uint8 array, which must have the model's size unless --resize is given."""
        self._say("uint8 arrays are taken as pixels.")
        frame = _frame(tensor)
        if squeezed(array.shape) == squeezed(tensor.shape):
            planes = (frame.channels, frame.height, frame.width)
            array = array.reshape(planes).transpose(1, 2, 0) if frame.channels_first else array
            array = array.reshape(frame.height, frame.width, frame.channels)
            return Image.fromarray(array[..., 0] if frame.channels == 1 else array)
        match squeezed(array.shape):
            case (height, width) | (height, width, 3 | 4) if array.size:
                has_size = (height, width) == (frame.height, frame.width) or frame.pads_digit(height, width)
                if has_size or self.pixels.resize:
                    return Image.fromarray(array.squeeze())
        raise InputError(
            f"The array has shape {array.shape}, but input {tensor.name!r} has {tensor.shape}; "
            "give an array of that shape, or pass --resize for rows of pixels."
        )

    def _say_if_no_recording(self) -> None:
        if self.features:
            self._say("--features applies to recordings only.")

    def _say(self, note: str) -> None:
        if note not in self._said:
            self._said.add(note)
            log.info("%s", note)


def _are_steps(arrays: Sequence[NDArray[Any]], tensors: Sequence[Tensor]) -> bool:
    """Whether each has one more axis than its input, and all of these are as long."""
    counts = {array.shape[0] if array.ndim else 0 for array in arrays}
    shapes = [squeezed(array.shape[1:]) for array in arrays]
    return len(counts) == 1 and min(counts) > 1 and shapes == [squeezed(each.shape) for each in tensors]


def _is_pixels(array: NDArray[Any], tensor: Tensor) -> bool:
    return array.dtype == np.uint8 and tensor.dtype != np.uint8 and Frame.of(tensor) is not None


def _frame(tensor: Tensor) -> Frame:
    if (frame := Frame.of(tensor)) is None:
        raise InputError(
            f"Input {tensor.name!r} has shape {tensor.shape}, which holds no picture; give a .npy file."
        )
    return frame
