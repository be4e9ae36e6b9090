"""Draws boxes, a mask or a caption on a picture, in sizes that suit it."""

import colorsys
import unicodedata
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from litenpu.answers.boxes import Box
from litenpu.answers.masks import UNSEEN, Mask, regions

Colour = tuple[int, int, int]

_GOLDEN = (5**0.5 - 1) / 2
_LONGEST_NAME = 48


def name_of(number: int, names: Sequence[str]) -> str:
    return names[number] if 0 <= number < len(names) and names[number] else f"class {number}"


def draw_boxes(picture: Image.Image, boxes: Sequence[Box], names: Sequence[str]) -> None:
    """The best box lies on top."""
    for each in reversed(boxes):
        left, top, right, bottom = map(round, each.box)
        corners, colour = (left, top, max(left, right - 1), max(top, bottom - 1)), _colour(each.class_id)
        ImageDraw.Draw(picture).rectangle(corners, outline=colour, width=_line_width(picture))
        _tag(picture, each.class_id, names, f"{each.score:.2f}", left, top - _tag_height(picture))


def draw_mask(picture: Image.Image, mask: Mask, names: Sequence[str]) -> None:
    """Class 0 is the background, and stays as it is. What the model did not see is dimmed."""
    shown = [region for region in regions(mask) if region.class_id]
    for number, colour in [(UNSEEN, (0, 0, 0)), *((each.class_id, _colour(each.class_id)) for each in shown)]:
        picture.paste(colour, mask=Image.fromarray((mask == number) * np.uint8(128)))
    height = _tag_height(picture)
    for row, region in enumerate(shown[: picture.height // height // 3]):
        _tag(picture, region.class_id, names, f"{region.pixels / mask.size:.1%}", 0, row * height)


def draw_class(picture: Image.Image, number: int, score: float | None, names: Sequence[str]) -> None:
    _tag(picture, number, names, "" if score is None else f"{score:.2f}", 0, 0)


def _colour(number: int) -> Colour:
    """Light enough for black text, and far from those of the neighbouring classes."""
    hue, saturation = number * _GOLDEN % 1, 0.8 if number % 2 else 0.5
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue, saturation, 1))
    return red, green, blue


def _line_width(picture: Image.Image) -> int:
    return max(1, round(sum(picture.size) / 400))


def _tag_height(picture: Image.Image) -> int:
    return max(12, sum(picture.size) // 48)


def _legible_name(number: int, names: Sequence[str]) -> str:
    """Pillow's font has ASCII alone, so accents go, and a name in another script gives way to the number."""
    letters = unicodedata.normalize("NFKD", " ".join(name_of(number, names).split())).replace("\xdf", "ss")
    name = "".join(letter for letter in letters if not unicodedata.combining(letter))
    if not name.isascii():
        return name_of(number, ())
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def _tag(picture: Image.Image, number: int, names: Sequence[str], figure: str, x: int, y: int) -> None:
    """A class's name and a figure on one line, moved into the picture if need be."""
    name = _legible_name(number, names)
    text, height = f" {name}: {figure} " if figure else f" {name} ", _tag_height(picture)
    font, pen = ImageFont.load_default(height * 0.8), ImageDraw.Draw(picture)
    width = round(pen.textlength(text, font))
    x, y = max(0, min(x, picture.width - width)), max(0, y)
    pen.rectangle((x, y, x + width, y + height - 1), _colour(number))
    pen.text((x, y + height / 2), text, "black", font, anchor="lm")
