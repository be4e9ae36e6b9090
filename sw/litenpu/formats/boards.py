"""A board: the core that it holds, its clocks and its parts. Each is one file, and four come with LiteNPU."""

import tomllib
from dataclasses import dataclass, field, fields, replace
from importlib.resources import files
from typing import Annotated

from msgspec import Meta, convert

from litenpu.formats.config import Config
from litenpu.formats.parts import Name, Parts

NAME_BYTES = 32


@dataclass(frozen=True)
class Board:
    name: str
    config: Config
    array_mhz: float
    system_mhz: float
    dram_bytes: int
    port_bits: int
    """Width of LiteDRAM's native port."""
    port_bytes_per_cycle: float
    """What that port sustains, in bytes a system cycle."""
    byte_masks: bool = True
    """Whether the DRAM has them. Without, a word is read before a part of it is written."""
    known_parts: Parts | None = field(default=None, compare=False)
    """None for a board that is known only by what its SoC reports."""

    @property
    def parts(self) -> Parts:
        assert self.known_parts is not None, self.name
        return self.known_parts

    @property
    def dram_bytes_per_cycle(self) -> float:
        """DRAM bandwidth in bytes an array cycle."""
        return self.port_bytes_per_cycle * self.system_mhz / self.array_mhz

    def with_array(self, rows: int, cols: int) -> "Board":
        """This board with another array, and as many lanes as that array can feed.

        The memories stay, unless the array is larger than any board's. Then they grow with it, and so do
        the lanes.
        """
        largest = Config()
        own = self.known_parts.core if self.known_parts else self.config
        config = replace(own, rows=rows, cols=cols, lanes=min(own.lanes, cols, max(1, rows * cols // 16)))
        if (factor := config.macs // largest.macs) > 1:
            sizes = {name: factor * getattr(largest, name) for name in ("weight_bytes", "map_bytes")}
            config = Config(rows, cols, 2 * largest.lanes, **sizes)
        return replace(self, config=config)


def port_rate(bits: int) -> float:
    """Bytes a system cycle that a port sustains, from those measured with 16 bits of SDR and of DDR3."""
    return 7.2 * bits / 128 if bits > 32 else 1.9 * bits / 16


class _File(Parts, frozen=True, kw_only=True):
    name: Annotated[Name, Meta(max_length=NAME_BYTES)]
    array_mhz: Annotated[int, Meta(ge=10, le=1000)] | Annotated[float, Meta(ge=10, le=1000)]
    system_mhz: Annotated[int, Meta(ge=20, le=400)] | Annotated[float, Meta(ge=20, le=400)]


def parse_board(text: str) -> Board:
    """The board that a TOML file describes. Raises ValueError, which names what is wrong."""
    tables = tomllib.loads(text)
    file = convert(tables, _File)
    if unknown := tables.get("core", {}).keys() - {each.name for each in fields(Config)}:
        raise ValueError(f"[core] has no field {min(unknown)!r}")
    memory = file.dram.megabytes << 20, file.dram.port_bits, port_rate(file.dram.port_bits)
    return Board(file.name, file.core, file.array_mhz, file.system_mhz, *memory, file.dram.byte_masks, file)


BOARDS = {
    name: parse_board(files("litenpu").joinpath(f"data/boards/{name}.toml").read_text())
    for name in ("ulx3s", "ecpix5", "ulx3s-25f", "colorlight-i9")
}
DEFAULT_BOARD = "ulx3s"
