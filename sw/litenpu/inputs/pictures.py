"""From pixels to a model's input values: colour, size, scale and layout."""

import io
import math
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from litenpu.errors import InputError
from litenpu.graph import Tensor
from litenpu.inputs.placement import METHODS, Placement

_FORMATS = ("PNG", "JPEG", "BMP", "DIB", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_COLOURS = {1: "grey", 3: "RGB", 4: "RGBA"}

DIGIT = (28, 28)
PADDED_DIGIT = (32, 32)


@dataclass(frozen=True)
class Frame:
    """How a model's input holds a picture."""

    height: int
    width: int
    channels: int
    channels_first: bool = False

    @classmethod
    def of(cls, tensor: Tensor) -> "Frame | None":
        """None if the tensor cannot hold a picture. A vector holds a square grey one."""
        match tensor.shape:
            case (1, height, width, channels) if channels in _COLOURS:
                return cls(height, width, channels)
            case (1, channels, height, width) if channels in _COLOURS:
                return cls(height, width, channels, channels_first=True)
            case (1, height, width):
                return cls(height, width, 1)
            case (1, size) if size > 1 and math.isqrt(size) ** 2 == size:
                return cls(math.isqrt(size), math.isqrt(size), 1)
        return None

    def __str__(self) -> str:
        return f"{self.width}x{self.height} {_COLOURS[self.channels]}"

    def pads_digit(self, height: int, width: int) -> bool:
        """LeNet-5 takes MNIST's 28x28 digits with a border, not enlarged."""
        return (height, width) == DIGIT and (self.height, self.width) == PADDED_DIGIT


@dataclass(frozen=True)
class Pixels:
    """value = (pixel - mean) / std, with pixels in 0..1. `resize` is stretch, crop, pad or None."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    resize: str | None = None

    def __post_init__(self) -> None:
        if self.resize not in (None, *METHODS):
            raise InputError(f"Pictures cannot be resized by {self.resize!r}; choose stretch, crop or pad.")
        if not self.mean or not self.std or not np.isfinite(self.mean + self.std).all() or min(self.std) <= 0:
            raise InputError("--std must be above 0, and --mean a number; give both for pixels in 0..1.")
        if max(self.mean) > 1:
            raise InputError("--mean and --std apply to pixels in 0..1, so divide both by 255.")

    def method(self, picture: Image.Image, frame: Frame) -> str:
        return self.resize or ("pad" if frame.pads_digit(picture.height, picture.width) else "stretch")

    def place(self, picture: Image.Image, frame: Frame) -> Placement:
        return Placement.of(picture.size, (frame.width, frame.height), self.method(picture, frame))

    def normalise(self, pixels: NDArray[Any], frame: Frame) -> NDArray[np.float32]:
        """The values for pixels of shape (height, width, channels), in the frame's layout."""
        if not {len(self.mean), len(self.std)} <= {1, frame.channels}:
            raise InputError(f"The model takes {frame}; give --mean and --std one value, or one a channel.")
        values = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return np.asarray(values.transpose(2, 0, 1) if frame.channels_first else values, np.float32)

    def convert(self, picture: Image.Image, frame: Frame) -> NDArray[np.float32]:
        """The values for a picture of 8 bits a channel, or of floats in 0..1."""
        bands, white = _bands(picture, frame.channels)
        placement = self.place(picture, frame)
        planes = [np.asarray(_resize(band.convert("F"), placement)) for band in bands]
        return self.normalise(np.stack(planes, axis=-1) / np.float32(white), frame)

    def describe(self) -> str:
        ends = [(pixel - np.array(self.mean)) / np.array(self.std) for pixel in (0, 1)]
        return f"values {np.min(ends):.4g}..{np.max(ends):.4g}"


@cache
def _formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def is_picture(path: Path) -> bool:
    """Whether a file is named like a picture that `decode` reads, or else starts like one."""
    if Image.registered_extensions().get(path.suffix.lower()) in _formats():
        return True
    if not path.is_file():
        return False
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_formats()):
            return True
    except Exception as error:  # Pillow's decoders raise errors of many kinds.
        return isinstance(error, Image.DecompressionBombError)


def decode(data: bytes) -> Image.Image:
    """The picture in a file, turned as its EXIF data says."""
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = Image.open(io.BytesIO(data), formats=_formats())
            ImageOps.exif_transpose(picture, in_place=True)
    except Image.DecompressionBombError:
        raise InputError("The picture has too many pixels to read safely; scale it down first.") from None
    except Exception:  # Pillow's decoders raise errors of many kinds.
        if data.startswith(_TIFF):
            raise InputError(
                "This TIFF is damaged, or its type of pixel cannot be read, as with 32-bit colour and "
                "64-bit floats; save it with 8 or 16 bits a channel, or as a .npy file."
            ) from None
        raise InputError(
            "This is not a whole picture or array; give a PNG, JPEG or .npy file, or bare values as .bin."
        ) from None
    return picture


def as_rgb(picture: Image.Image) -> Image.Image:
    """What a model sees of a picture of 8 bits a channel, or of floats in 0..1, with no metadata."""
    bands, white = _bands(picture, 3)
    pixels = np.stack([np.asarray(band) for band in bands], axis=-1)
    return Image.fromarray(pixels if white == 255 else np.rint(pixels * 255).astype(np.uint8))


def _bands(picture: Image.Image, channels: int) -> tuple[list[Image.Image], int]:
    """One band for each channel, and the value of white. What is transparent becomes black."""
    if picture.mode == "F":
        return [picture] * min(channels, 3) + [Image.new("F", picture.size, 1)] * (channels - 3), 1
    if channels == 4:
        return list(picture.convert("RGBA").split()), 255
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture.convert("RGBA"))
    return list(picture.convert("L" if channels == 1 else "RGB").split()), 255


def _resize(band: Image.Image, placement: Placement) -> Image.Image:
    left, top, right, bottom = placement.target
    part = band.resize((right - left, bottom - top), Image.Resampling.BILINEAR, placement.source)
    framed = Image.new("F", placement.frame)
    framed.paste(part, (left, top))
    return framed
