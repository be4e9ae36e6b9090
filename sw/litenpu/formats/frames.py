"""How cameras lay out their pixels."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class PixelFormat:
    kind: Literal["bytes", "565", "422"]
    order: str
    """What each byte of a pixel holds: for "422", of a pair of pixels. For "565", the fields from the top."""
    big_endian: bool = False
    limited: bool = False
    """Whether luma spans 16 to 235 and chroma 16 to 240."""

    @property
    def pixel_bytes(self) -> int:
        return len(self.order) if self.kind == "bytes" else 2


_PAIRS = ("yuyv", "uyvy", "yvyu", "vyuy")

PIXEL_FORMATS = {
    **{f"{order}565": PixelFormat("565", order) for order in ("rgb", "bgr")},
    **{f"{order}565-be": PixelFormat("565", order, big_endian=True) for order in ("rgb", "bgr")},
    "yuv422": PixelFormat("422", "yuyv"),
    **{order: PixelFormat("422", order) for order in _PAIRS},
    **{f"{order}-limited": PixelFormat("422", order, limited=True) for order in _PAIRS},
    "grey": PixelFormat("bytes", "y"),
    **{f"{order}888": PixelFormat("bytes", order) for order in ("rgb", "bgr")},
    **{f"{order}8888": PixelFormat("bytes", order) for order in ("rgbx", "bgrx")},
}
