"""The size of one core. The hardware reports it, the compiler reads it, and an image is tied to it."""

import zlib
from dataclasses import asdict, dataclass

from litenpu.formats.layout import Field, Layout

WORD_BYTES = 8
"""What the DMA moves at a time. Regions, commands and everything but maps are aligned to it."""

MAX_DELAY = 16
"""Depth of the depthwise window registers, in steps."""

POOL_GAP = 4
"""Fewest cycles from one sum to the next while pooling: the latency of the slot memory."""

FUNCTION_GAP = 28
"""Cycles from the last step of one instruction to the first of the next: the latency of the function unit."""

CONFIG = Layout(
    "config",
    36,
    (
        Field("rows", 32, "Inputs that the array reduces in one step."),
        Field("cols", 32, "Output channels that the array computes at once."),
        Field("lanes", 32, "Outputs requantised in one cycle."),
        Field("weight_bytes", 32, "Size of the weight memory."),
        Field("map_bytes", 32, "Size of the map memory, which holds whole maps and rings of rows."),
        Field("constant_entries", 32, "Depth of the constant memory. An entry holds one channel a lane."),
        Field("segment_entries", 32, "Depth of the segment memory."),
        Field("tables", 32, "Number of 256-entry look-up tables."),
        Field(
            "pool_slots", 32, "Depth of the slot memory. A slot holds a partial pool or sum for each lane."
        ),
    ),
)


def _log2(size: int) -> int:
    return size.bit_length() - 1


@dataclass(frozen=True)
class Config:
    """The fields are described in `CONFIG`. All are powers of two, up to what the bits of a command allow."""

    rows: int = 16
    cols: int = 16
    lanes: int = 4
    weight_bytes: int = 256 * 1024
    map_bytes: int = 64 * 1024
    constant_entries: int = 512
    segment_entries: int = 512
    tables: int = 8
    pool_slots: int = 512

    def __post_init__(self) -> None:
        limits = {
            "rows": (1, 32),
            "cols": (2, 32),
            "lanes": (1, min(8, self.cols)),
            "weight_bytes": (max(1024, 4 * self.macs), 2048 * 1024),
            "map_bytes": (1024, 512 * 1024),
            "constant_entries": (16, 4096),
            "segment_entries": (64, 512),
            "tables": (2, 8),
            "pool_slots": (16, 4096),
        }
        for name, (low, high) in limits.items():
            value = getattr(self, name)
            if not low <= value <= high or value & value - 1:
                raise ValueError(f"{name} must be a power of two from {low} to {high}, not {value}")
        if self.macs < 4:
            raise ValueError(f"the array must have at least 4 MACs, not {self.macs}")

    @property
    def array(self) -> str:
        """The array's size, as `--array` takes it."""
        return f"{self.rows}x{self.cols}"

    @property
    def macs(self) -> int:
        """Multiply-accumulates a step, which is also the bytes of one weight word."""
        return self.rows * self.cols

    @property
    def weight_words(self) -> int:
        return self.weight_bytes // self.macs

    @property
    def map_bits(self) -> int:
        """Width of an address in the map memory. The next four are those of the other memories."""
        return _log2(self.map_bytes)

    @property
    def weight_bits(self) -> int:
        return max(1, _log2(self.weight_words))

    @property
    def constant_bits(self) -> int:
        return _log2(self.constant_entries)

    @property
    def segment_bits(self) -> int:
        return _log2(self.segment_entries)

    @property
    def table_bits(self) -> int:
        return _log2(self.tables)

    @property
    def column_bits(self) -> int:
        """Width of a distance along a row. Rows count their padding, so a small memory does not narrow it."""
        return max(self.map_bits, 16)

    @property
    def fetch_bytes(self) -> int:
        """Bytes that one step reads from the map memory, at any alignment."""
        return max(WORD_BYTES, self.rows, self.cols)

    @property
    def pairs(self) -> int:
        """Multipliers in one column. Each serves two rows."""
        return (self.rows + 1) // 2

    @property
    def taps(self) -> int:
        """Kernel taps that one depthwise step can apply."""
        return min(3, self.pairs)

    @property
    def has_functions(self) -> bool:
        """Whether it has the function unit, which borrows the memories of four lanes and eight tables."""
        return self.lanes >= 4 and self.tables == 8

    def pack(self) -> bytes:
        return CONFIG.pack(**asdict(self))

    @classmethod
    def unpack(cls, data: bytes, offset: int = 0) -> "Config":
        return cls(**vars(CONFIG.unpack(data, offset)))

    @property
    def fingerprint(self) -> int:
        return zlib.crc32(self.pack())
