"""Writes a self-test's image, command by command, beside the answers that it should give."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from litenpu.formats.commands import (
    CONSTANT,
    IMMEDIATE_BITS,
    NO_PRODUCTS,
    RESULT_BITS,
    Compute,
    Load,
    Operand,
    Region,
    Segment,
    Target,
)
from litenpu.formats.config import WORD_BYTES, Config
from litenpu.formats.device import Exam
from litenpu.formats.image import CRC_START, HEADER, MAGIC, STEP, VERSION, StepKind, aligned
from litenpu.formats.layout import Layout
from litenpu.formats.program import dma_spans

Numbers = NDArray[np.int64]

LOWEST, HIGHEST = -(1 << RESULT_BITS - 1), (1 << RESULT_BITS - 1) - 1

COPY = Segment(operand=Operand.IMMEDIATE, weight=1)
"""The segment with which a depthwise sum is its element."""

NOTHING = Segment(operand=Operand.IMMEDIATE, shift=NO_PRODUCTS)
"""The segment whose sum is zero even if a multiplier is faulty: the array adds nothing at this shift."""


def times(factor: int, unsigned: bool = False) -> Segment:
    """The segment with which a depthwise sum is its element times `factor`."""
    return replace(COPY, weight=factor % (1 << IMMEDIATE_BITS), unsigned=unsigned)


def noise(seed: int | Sequence[int], *shape: int, low: int = 0, high: int = 256) -> Numbers:
    """Numbers in `range(low, high)` that depend on the seed alone, in every version of numpy."""
    raw = np.random.PCG64(seed).random_raw(int(np.prod(shape))) >> np.uint64(1)
    return np.asarray(low + raw.astype(np.int64).reshape(shape) % (high - low))


def signed(values: Numbers, bits: int = 8) -> Numbers:
    """The low bits as two's complement."""
    return values << 64 - bits >> 64 - bits


def rounded(values: Any, shift: Any) -> Any:
    """A right shift, with halves rounded up."""
    return 2 * values + (1 << shift) >> shift + 1


def as_bytes(values: Numbers) -> bytes:
    return values.astype(np.uint8).tobytes()


def records(layout: Layout, **fields: ArrayLike) -> bytes:
    """One record for each item of the fields. A negative value stands in two's complement."""
    columns = [
        column % (1 << layout[name].bits)
        for name, column in zip(
            fields, np.broadcast_arrays(*map(np.atleast_1d, fields.values())), strict=True
        )
    ]
    return b"".join(layout.pack(**dict(zip(fields, row, strict=True))) for row in zip(*columns, strict=True))


@dataclass(frozen=True)
class Walk:
    """`count` words of a memory, `stride` apart, from word `start` on."""

    count: int
    stride: int = 1
    start: int = 0


class Script:
    """Each command waits for those before it.

    full   whether to visit every word of the memories
    moved  whether the trials keep their operands in the second half of each memory, and not in the first
    """

    def __init__(self, config: Config, full: bool, moved: bool) -> None:
        self.config, self.full, self.moved = config, full, moved
        self.map_home = moved * config.map_bytes // 2
        self.weight_home = moved * config.weight_words // 2
        self.constant_home = moved * config.constant_entries // 2
        self._segment_home = moved * config.segment_entries // 2

        self._image = bytearray(HEADER.size)
        self._steps: list[bytes] = []
        self._program, self._data_crc = b"", 0
        self._answers = [b""]
        self._background = b""
        self._at_home: dict[Target, bytes] = {}

    def load(self, target: Target, destination: int, data: bytes, rows: Load | None = None) -> None:
        """`data` is one row, unless `rows` gives the length, count and pitches of several."""
        load = replace(
            rows or Load(length=len(data)),
            target=target,
            barrier=True,
            checked=True,
            address=self._store(data),
            destination=destination,
        )
        for span in dma_spans(load):
            self._data_crc = zlib.crc32(self._image[span], self._data_crc)
        self._program += load.pack(self.config)
        self._at_home.pop(target, None)

    def spread(self, target: Target, walk: Walk, word_bytes: int, make: Callable[[int], bytes]) -> Numbers:
        """Fill the words of a walk from few items, and return the item at each (word, place in it).

        `make(n)` gives n items, which are records or else DMA words. Each row of the load starts one item
        later than the row before, so no two addresses that differ in a single bit get the same item.
        """
        item_bytes = {Target.CONSTANTS: CONSTANT.size, Target.SEGMENTS: Segment.SIZE}.get(target, WORD_BYTES)
        width = word_bytes // item_bytes
        total = walk.count * width
        length = max(width, 1 << total.bit_length() // 2) if walk.stride == 1 else width
        rows = total // length
        self.load(
            target,
            walk.start * word_bytes,
            make(length + rows - 1),
            Load(
                rows=rows,
                length=length * item_bytes,
                pitch=item_bytes,
                destination_pitch=length * item_bytes * walk.stride if rows > 1 else 0,
            ),
        )
        return (np.arange(rows)[:, None] + np.arange(length)).reshape(walk.count, width)

    def spread_noise(
        self, target: Target, walk: Walk, word_bytes: int, seed: int, invert: int = 0
    ) -> Numbers:
        """Fill the words of a walk with noise or its complement, and return their bytes."""

        def items(count: int) -> Numbers:
            return noise([seed, self.moved, walk.stride], count, WORD_BYTES) ^ 0xFF * invert

        places = self.spread(target, walk, word_bytes, lambda count: as_bytes(items(count)))
        return items(places.max() + 1)[places].reshape(walk.count, word_bytes)

    def elements(self, values: Numbers) -> Compute:
        """Put bytes in the map memory, and return the part of a COMPUTE that reads them."""
        self.load(Target.MAP, self.map_home, as_bytes(values))
        return Compute(source=self.map_home)

    def segments(self, *segments: Segment) -> Compute:
        """Load one segment, or one for each group, and return the part of a COMPUTE that follows them.

        When `moved`, their offsets are all ones and the command makes up for it.
        """
        layout = Segment.layout(self.config)
        row, offset, column = (
            self.moved * layout[name].range[-1] for name in ("row", "row_offset", "column")
        )
        moved = (replace(segment, row=row, row_offset=offset, column=column) for segment in segments)
        data = b"".join(segment.pack(self.config) for segment in moved)
        self._keep_at_home(Target.SEGMENTS, self._segment_home * Segment.SIZE, data)
        return Compute(
            segment=self._segment_home,
            segment_step=len(segments) > 1,
            top=-row,
            left=-column,
            source=self.moved,
        )

    def scale(self, shift: int = 0) -> Compute:
        """Return the part of a COMPUTE whose results are `rounded(sum, shift)`."""
        data = self.config.lanes * CONSTANT.pack(multiplier=2, shift=shift + 1)
        self._keep_at_home(Target.CONSTANTS, self.constant_home * len(data), data)
        return Compute(constant=self.constant_home, uniform=True)

    def compute(self, answer: Numbers, *parts: Compute, **changes: Any) -> None:
        """The COMPUTE that `_compute` makes should give `answer`, by (group, pixel, column)."""
        assert answer.min() > LOWEST, "a clamped result would hide a fault"
        assert answer.max() < HIGHEST, "a clamped result would hide a fault"
        groups, pixels, columns = answer.shape
        shape = Compute(groups=groups, pixels=pixels, out_pixels=pixels, group_width=columns)
        steps = Compute(wide_output=True, out_pixel_step=2 * columns, out_group_step=2 * columns * pixels)
        self.expect(answer.astype("<i2").tobytes(), shape, steps, *parts, **changes)

    def expect(self, answer: bytes, *parts: Compute, **changes: Any) -> None:
        """The COMPUTE that `_compute` makes should write these bytes."""
        self._compute(*parts, **changes)
        self._answers[-1] += answer

    def overwrite(self, background: Numbers, answer: Numbers, *parts: Compute, **changes: Any) -> None:
        """A COMPUTE that should turn the bytes of `background` into those of `answer`. These come first."""
        assert len(self._background) == sum(map(len, self._answers))
        self.expect(as_bytes(answer), *parts, **changes)
        self._background += as_bytes(background)

    def end_step(self) -> None:
        """The device takes CRCs of whole DMA words, so zeros fill the step's last one."""
        if missing := -len(self._answers[-1]) % WORD_BYTES:
            zeros = np.zeros((1, missing // 2, 1), np.int64)
            self.compute(zeros, self.segments(NOTHING), depthwise=True, low=0, high=0)
        self._steps.append(
            STEP.pack(
                kind=StepKind.CORE,
                offset=self._store(self._program),
                size=len(self._program),
                command_crc=zlib.crc32(self._program),
                data_crc=self._data_crc,
            )
        )
        self._program, self._data_crc = b"", 0
        self._answers.append(b"")

    def exam(self) -> Exam:
        body = bytes(self._image[HEADER.size :]) + b"".join(self._steps)
        header = {
            "magic": MAGIC,
            "version": VERSION,
            "size": HEADER.size + len(body),
            "fingerprint": self.config.fingerprint,
            "output_bytes": sum(map(len, self._answers)),
            "steps": len(self._image),
            "step_count": len(self._steps),
        }
        crc = zlib.crc32(HEADER.pack(**header)[CRC_START:] + body)
        return Exam(HEADER.pack(**header, crc=crc) + body, self._background, tuple(self._answers[:-1]))

    def _store(self, data: bytes) -> int:
        offset = len(self._image)
        self._image += data.ljust(aligned(len(data)), b"\0")
        return offset

    def _keep_at_home(self, target: Target, destination: int, data: bytes) -> None:
        if self._at_home.get(target) != data:
            self.load(target, destination, data)
            self._at_home[target] = data

    def _compute(self, *parts: Compute, **changes: Any) -> None:
        """Read one whole row and clamp nothing, unless told otherwise. What several parts set adds up."""
        width = Compute.layout(self.config)["width"].range[-1]
        command = Compute(height=1, width=width, low=LOWEST, high=HIGHEST, to_dram=True, region=Region.OUTPUT)
        for field in dataclasses.fields(Compute):
            if given := [value for part in parts if (value := getattr(part, field.name)) != field.default]:
                changes.setdefault(field.name, sum(given))
        command = replace(command, **changes, address=sum(map(len, self._answers)))
        self._program += replace(command, tail=command.group_width).pack(self.config)
