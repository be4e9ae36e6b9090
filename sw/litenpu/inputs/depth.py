"""Grey pictures of more than 8 bits, whose white Pillow leaves to its caller."""

import numpy as np
from PIL import Image, TiffImagePlugin

from litenpu.errors import InputError

_SIGNED = 2
_WHITE_IS_ZERO = 0
_DIMMEST = 16
"""A picture that stays below this fraction of a range is no evidence that the range was meant."""


def is_deep(picture: Image.Image) -> bool:
    return picture.mode.startswith(("I", "F"))


def to_unit_range(picture: Image.Image) -> tuple[Image.Image, int]:
    """The picture as floats in 0..1, and the value that was taken for white."""
    tags = getattr(picture, "tag_v2", {})
    bits = tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0]
    is_signed = tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == _SIGNED
    pixels, largest = np.asarray(picture), (1 << bits - is_signed) - 1
    if picture.mode == "F":
        white = _white(float(pixels.min()), float(pixels.max()), [1, 255, 65535])
    elif bits > 16 or is_signed:
        pixels = pixels if is_signed else pixels.view(np.uint32)
        white = _white(int(pixels.min()), int(pixels.max()), [255, min(65535, largest), largest])
    else:
        white = largest
    values = pixels.astype(np.float32) / np.float32(white)
    is_inverted = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
    return Image.fromarray(1 - values if is_inverted else values), white


def _white(least: float, most: float, usual: list[int]) -> int:
    """Floats and wide integers do not state their range, and mostly hold that of a narrower type."""
    white = next((each for each in usual if most <= each), None)
    if white is None or least < 0 or (white != usual[0] and most <= white / _DIMMEST):
        raise InputError(
            f"The picture's values span {least:.6g}..{most:.6g}, which does not tell what is white; "
            "save it with 8 or 16 bits, or save the model's input values as a .npy file."
        )
    return white
