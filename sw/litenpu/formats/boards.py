"""The boards that have a ready-made SoC: the core that each holds, and its clocks."""

from dataclasses import dataclass, replace

from litenpu.formats.config import Config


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
        config = replace(
            self.config, rows=rows, cols=cols, lanes=min(self.config.lanes, cols, max(1, rows * cols // 16))
        )
        if (factor := config.macs // largest.macs) > 1:
            sizes = {name: factor * getattr(largest, name) for name in ("weight_bytes", "map_bytes")}
            config = Config(rows, cols, 2 * largest.lanes, **sizes)
        return replace(self, config=config)


_SMALL = Config(rows=8, cols=4, lanes=1, weight_bytes=32 * 1024, map_bytes=16 * 1024)

BOARDS = {
    board.name: board
    for board in (
        Board("ulx3s", Config(), 112.5, 75, 32 << 20, 16, 1.9),
        Board("ecpix5", Config(), 132, 75, 512 << 20, 128, 6.2),
        Board("ulx3s-25f", _SMALL, 100, 75, 32 << 20, 16, 1.9),
    )
}
DEFAULT_BOARD = "ulx3s"
