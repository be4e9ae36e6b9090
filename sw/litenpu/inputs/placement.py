"""Where a picture lies in a model's input. Resizing goes one way through it, and answers go the other."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

METHODS = ("stretch", "crop", "pad")
Size = tuple[int, int]
"""Width and height."""


@dataclass(frozen=True)
class Placement:
    """The picture's part `source` fills the frame's part `target`. Each is left, top, right, bottom."""

    picture: Size
    frame: Size
    source: tuple[float, float, float, float]
    target: tuple[int, int, int, int]

    @classmethod
    def of(cls, picture: Size, frame: Size, method: str = "stretch") -> "Placement":
        (width, height), (across, down) = picture, frame
        if method == "crop":
            left = max(0, width - height * across / down) / 2
            top = max(0, height - width * down / across) / 2
            return cls(picture, frame, (left, top, width - left, height - top), (0, 0, *frame))
        if method == "pad":
            shrunk = Image.new("1", picture)
            shrunk.thumbnail(frame)
            x, y = (across - shrunk.width) // 2, (down - shrunk.height) // 2
            return cls(picture, frame, (0, 0, *picture), (x, y, x + shrunk.width, y + shrunk.height))
        return cls(picture, frame, (0, 0, *picture), (0, 0, *frame))

    def in_picture(self, boxes: NDArray[Any]) -> NDArray[np.float64]:
        """Rows of x0, y0, x1, y1 in fractions of the frame, as pixels of the picture and cut to its edges."""
        source, target = np.reshape(self.source, (2, 2)), np.reshape(self.target, (2, 2))
        corners = (boxes.reshape(-1, 2, 2) * self.frame - target[0]) / (target[1] - target[0])
        pixels = source[0] + corners * (source[1] - source[0])
        return np.asarray(pixels.clip(0, self.picture).reshape(-1, 4), np.float64)
