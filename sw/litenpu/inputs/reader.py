"""Makes one inference's arrays from a file or from a row of a data set, and says once how it did so."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from litenpu.errors import InputError
from litenpu.files import MAX_DATA_BYTES, about, read_file
from litenpu.graph import Tensor
from litenpu.inputs.arrays import is_numpy, read_arrays, read_raw, wrong_size
from litenpu.inputs.depth import is_deep, to_unit_range
from litenpu.inputs.fitting import fit, in_order, squeezed
from litenpu.inputs.pictures import DIGIT, Frame, Pixels, decode

log = logging.getLogger(__name__)

Sample = list[NDArray[Any]]
"""One array for each of a model's inputs, as `fit` gives it."""

_RESIZED = {"stretch": "stretched to", "crop": "scaled and cropped to", "pad": "padded with black to"}


class Reader:
    """Reads samples for the model whose inputs are `tensors`."""

    def __init__(self, tensors: Sequence[Tensor], pixels: Pixels) -> None:
        self.tensors = tensors
        self.pixels = pixels
        self._said: set[str] = set()

    def read(self, path: Path) -> Sample:
        """The sample in a picture, a `.npy`, a `.npz` or a raw file."""
        data = read_file(path, MAX_DATA_BYTES)
        with about(path):
            if (rows := self.raw_rows(path, data)) is not None:
                if len(rows) > 1:
                    raise wrong_size(data, self.tensors[0])
                return self.convert([rows[0]])
            if is_numpy(data):
                return self.convert(in_order(read_arrays(data), self.tensors))
            if len(self.tensors) != 1:
                raise InputError(f"The model has {len(self.tensors)} inputs; give a .npz with all of them.")
            return [self._from_picture(decode(data), self.tensors[0])]

    def raw_rows(self, path: Path, data: bytes) -> NDArray[Any] | None:
        """The samples in `data`, if it is a raw file."""
        rows = read_raw(path, data, self.tensors)
        if rows is not None:
            self._say(f"Raw files are taken as the input's own {rows.dtype.name} of shape {rows.shape[1:]}.")
        return rows

    def convert(self, arrays: Sequence[NDArray[Any]], *, pad_digits: bool = False) -> Sample:
        """The sample for one array an input. uint8 arrays are pixels, unless that is the input's type."""
        pairs = zip(arrays, self.tensors, strict=True)
        return [self._from_array(array, tensor, pad_digits) for array, tensor in pairs]

    def _from_picture(self, picture: Image.Image, tensor: Tensor) -> NDArray[Any]:
        frame = Frame.of(tensor)
        if frame is None:
            raise InputError(
                f"Input {tensor.name!r} has shape {tensor.shape}, which holds no picture; give a .npy file."
            )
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
        if frame is not None and array.dtype == np.uint8:
            if tensor.dtype != np.uint8 or (is_digit and pad_digits):
                return self._from_picture(self._as_picture(array, tensor, frame), tensor)
        elif is_digit and pad_digits:
            self._say("28x28 digits are padded to 32x32.")
            black = tensor.quantisation.zero_point if tensor.quantisation and array.dtype.kind != "f" else 0
            array = np.pad(array.reshape(DIGIT), 2, constant_values=black)
        if self.pixels != Pixels():
            self._say("Arrays are used as they are: --mean, --std and --resize apply to pictures only.")
        return fit(array, tensor)

    def _as_picture(self, array: NDArray[Any], tensor: Tensor, frame: Frame) -> Image.Image:
        """The pixels of a uint8 array, which must have the model's size unless --resize is given."""
        self._say("uint8 arrays are taken as pixels.")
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

    def _say(self, note: str) -> None:
        if note not in self._said:
            self._said.add(note)
            log.info("%s", note)
