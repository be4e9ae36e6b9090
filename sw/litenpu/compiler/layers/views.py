"""Buffers, and the strided maps that layers read and write in them."""

from dataclasses import dataclass, replace

Y, X = 0, 1


def on_axis(pair: tuple[int, int], axis: int, value: int) -> tuple[int, int]:
    """`pair` with `value` on one axis."""
    return (pair[Y], value) if axis == X else (value, pair[X])


@dataclass(frozen=True, eq=False)
class Buffer:
    """Bytes that the plan gives a place, compared by identity. A constant has `data`."""

    name: str
    size: int
    data: bytes | None = None


@dataclass(frozen=True)
class View:
    """Signed element (y, x, c) is at offset + y * row_pitch + x * pixel_pitch + c * itemsize, in bytes."""

    buffer: Buffer
    height: int
    width: int
    channels: int
    itemsize: int
    row_pitch: int
    pixel_pitch: int
    offset: int = 0

    @classmethod
    def temporary(cls, name: str, height: int, width: int, channels: int, itemsize: int) -> "View":
        """A dense view of a new buffer."""
        pixel = channels * itemsize
        return cls(
            Buffer(name, height * width * pixel), height, width, channels, itemsize, width * pixel, pixel
        )

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.itemsize

    @property
    def row_bytes(self) -> int:
        """Bytes from the first of a row to its last."""
        return (self.width - 1) * self.pixel_pitch + self.pixel_bytes if self.width else 0

    @property
    def extent(self) -> int:
        """Bytes from the first of the view to its last."""
        return (self.height - 1) * self.row_pitch + self.row_bytes if self.height and self.width else 0

    @property
    def is_dense(self) -> bool:
        rows_touch = self.height == 1 or self.row_pitch == self.width * self.pixel_bytes
        return rows_touch and (self.width == 1 or self.pixel_pitch == self.pixel_bytes)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order."""
        return self.is_dense and self.extent == self.buffer.size

    def tidy(self) -> "View":
        """The same view, with the dense pitch on each axis that has only one position."""
        view = replace(self, pixel_pitch=self.pixel_bytes) if self.width <= 1 else self
        return replace(view, row_pitch=view.row_bytes) if self.height <= 1 else view

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> "View":
        pitches = self.row_pitch, self.pixel_pitch
        size, spaced = on_axis(self.size, axis, count), on_axis(pitches, axis, pitches[axis] * step)
        return View(
            self.buffer, *size, self.channels, self.itemsize, *spaced, self.offset + start * pitches[axis]
        )

    def slice_channels(self, start: int, stop: int) -> "View":
        return replace(self, channels=stop - start, offset=self.offset + start * self.itemsize)

    def transposed(self) -> "View":
        pitches = self.pixel_pitch, self.row_pitch
        return View(self.buffer, self.width, self.height, self.channels, self.itemsize, *pitches, self.offset)

    def __str__(self) -> str:
        part = "" if self.is_whole else "part of "
        return (
            f"{self.height}x{self.width}x{self.channels} int{8 * self.itemsize} ({part}{self.buffer.name!r})"
        )
