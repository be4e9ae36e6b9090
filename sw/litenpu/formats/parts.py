"""What a board is made of, as its file says it. docs/boards.md describes the fields."""

import re
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from litenpu.formats.config import Config

Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9_.-]*\Z")]
Identifier = Annotated[str, Meta(pattern=r"\A[A-Za-z][A-Za-z0-9_]*\Z")]
Count = Annotated[int, Meta(ge=1)]
Delay = Annotated[float, Meta(ge=0, le=3)]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a board's file."""


class Chip(Table, frozen=True):
    """What an FPGA holds: 18x18 multipliers, block RAMs of 18 kbit, and LUTs of four inputs."""

    dsps: Count
    block_rams: Count
    luts: Count


_SMALLEST = Chip(28, 56, 24_288)  # To the open tools a 12F is a 25F.
_ECP5_SIZES = {12: _SMALLEST, 25: _SMALLEST, 45: Chip(72, 108, 43_848), 85: Chip(156, 208, 83_640)}
_ECP5_PACKAGES = {"BG": "CABGA", "MG": "CSFBGA", "TG": "TQFP"}


class Ecp5(NamedTuple):
    family: str
    size: int
    grade: int
    package: str

    @classmethod
    def parse(cls, part: str) -> "Ecp5":
        found = re.fullmatch(r"(LFE5U|LFE5UM|LFE5UM5G)-(12|25|45|85)F-([678])(BG|MG|TG)(\d{3})[CI]?", part)
        if found is None:
            raise ValueError(
                f"fpga {part!r} is no ECP5's part number, such as LFE5U-45F-6BG381C "
                "(for another FPGA, give a table of its dsps, block_rams and luts)"
            )
        return cls(found[1], int(found[2]), int(found[3]), _ECP5_PACKAGES[found[4]] + found[5])

    @property
    def device(self) -> str:
        """As its bitstream must name it."""
        return f"{self.family}-{self.size}F"


class Dram(Table, frozen=True):
    chip: Identifier
    kind: Literal["SDR", "DDR3"]
    bits: Literal[8, 16, 32]
    megabytes: Annotated[int, Meta(ge=1, le=1024)]
    byte_masks: bool = True

    def __post_init__(self) -> None:
        if self.port_bits < 16:
            raise ValueError("an SDR DRAM needs 16 or 32 bits")
        if self.kind == "DDR3" and not self.byte_masks:
            raise ValueError("a DDR3 DRAM needs its byte masks")

    @property
    def port_bits(self) -> int:
        """A word of LiteDRAM's port is one burst."""
        return self.bits * (8 if self.kind == "DDR3" else 1)


class Ethernet(Table, frozen=True):
    rx_delay_ns: Delay
    tx_delay_ns: Delay


class Litex(Table, frozen=True):
    board: Identifier
    arguments: dict[Identifier, str | int | bool] = {}


class Loader(Table, frozen=True):
    board: Name
    other_cables: tuple[Name, ...] = ()


class Parts(Table, frozen=True):
    fpga: str | Chip
    dram: Dram
    core: Config = Config()
    ethernet: Ethernet | None = None
    litex: Litex | None = None
    loader: Loader | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 1
    """For place and route."""

    def __post_init__(self) -> None:
        if isinstance(self.fpga, str):
            Ecp5.parse(self.fpga)

    @property
    def chip(self) -> Chip:
        return _ECP5_SIZES[Ecp5.parse(self.fpga).size] if isinstance(self.fpga, str) else self.fpga
