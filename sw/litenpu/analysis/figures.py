"""The figures of one inference, layer by layer. Measuring and estimating both give these."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from litenpu.formats.boards import Board
from litenpu.formats.commands import COUNTERS
from litenpu.image import Image, Layer

HEADERS = ("layer", "kind", "waited for", "cycles", "share", "MAC use", "DRAM read", "DRAM written")
NUMBER_COLUMNS = 5


@dataclass(frozen=True)
class LayerFigures:
    """What `COUNTERS` gained while a layer ran. `read_bytes` includes what was fetched for later ones."""

    layer: Layer
    cycles: int
    steps: int
    load_wait: int
    output_wait: int
    read_bytes: int
    write_bytes: int

    @property
    def dram_bytes(self) -> int:
        return self.read_bytes + self.write_bytes

    @property
    def cause(self) -> str:
        """What the array mostly waited for, if it was idle for more than a tenth of the time."""
        waits = {
            "loads": self.load_wait,
            "output": self.output_wait,
            "pipeline": self.cycles - self.steps - self.load_wait - self.output_wait,
        }
        cause = max(waits, key=waits.__getitem__)
        return f"{cause} {waits[cause] / self.cycles:.0%}" if self.steps < 0.9 * self.cycles else ""


@dataclass(frozen=True)
class Figures:
    """`layers` are those that the core runs, when warm. `firmware` is the rest of a warm inference."""

    image: Image
    board: Board
    layers: tuple[LayerFigures, ...]
    firmware: int
    warm: int
    cold: int | None

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.image.layers)

    @property
    def dram_bytes(self) -> int:
        return sum(layer.dram_bytes for layer in self.layers)

    @property
    def mac_use(self) -> float:
        return self.macs / (self.warm * self.board.config.macs)

    @property
    def per_second(self) -> float:
        """Warm inferences a second."""
        return self.board.array_mhz * 1e6 / self.warm

    def summary(self) -> str:
        cold = "" if self.cold is None else f" ({self.cold:,} cold)"
        return (
            f"{self.warm:,} cycles warm{cold}: {1000 / self.per_second:.3g} ms or {self.per_second:,.1f} a "
            f"second at {self.board.array_mhz:g} MHz, with {self.mac_use:.0%} of the MACs in use and "
            f"{self.dram_bytes:,} bytes of DRAM traffic ({self.dram_bytes * self.per_second / 1e6:.1f} MB/s)."
        )

    def rows(self) -> list[tuple[str, ...]]:
        """The table under `HEADERS`."""
        total = self.firmware + sum(each.cycles for each in self.layers)
        rows: list[tuple[str, ...]] = [
            (
                each.layer.name,
                each.layer.kind,
                each.cause,
                f"{each.cycles:,}",
                f"{each.cycles / total:.1%}",
                f"{each.layer.macs / (each.cycles * self.board.config.macs):.0%}" if each.layer.macs else "",
                f"{each.read_bytes:,}",
                f"{each.write_bytes:,}",
            )
            for each in self.layers
        ]
        kernels = ", ".join(dict.fromkeys(layer.kind for layer in self.image.layers if not layer.computes))
        return [
            *rows,
            ("firmware", kernels, "", f"{self.firmware:,}", f"{self.firmware / total:.1%}", "", "", ""),
        ]

    def as_json(self) -> dict[str, object]:
        layers = [
            {"name": each.layer.name, "kind": each.layer.kind, "macs": each.layer.macs}
            | {field.name: getattr(each, field.name) for field in COUNTERS.fields}
            for each in self.layers
        ]
        return {
            "cycles": self.warm,
            "cold_cycles": self.cold,
            "firmware_cycles": self.firmware,
            "frames_per_second": self.per_second,
            "mac_use": self.mac_use,
            "dram_bytes": self.dram_bytes,
            "layers": layers,
        }


def by_layer(image: Image, records: Sequence[Mapping[str, int]]) -> tuple[LayerFigures, ...]:
    """From the running totals after each COMPUTE, which restart with each program, to each layer's part."""
    gains: dict[int, Counter[str]] = defaultdict(Counter)
    for count, (index, totals) in enumerate(zip(image.order, records, strict=True)):
        gains[index].update(totals)
        if count and image.layers[image.order[count - 1]].step == image.layers[index].step:
            gains[index].subtract(records[count - 1])
    return tuple(
        LayerFigures(image.layers[index], **{name: gain % (1 << 32) for name, gain in own.items()})
        for index, own in sorted(gains.items())
    )
