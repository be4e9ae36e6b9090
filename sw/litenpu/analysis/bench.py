"""One line of figures for each model: measured time, our estimate, and Arm's estimates for two Ethos-Us."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import cycle
from pathlib import Path
from typing import Any, Self

from litenpu.analysis import svg
from litenpu.analysis.estimate import estimate
from litenpu.analysis.profile import NO_CYCLES, noise
from litenpu.analysis.vela import vela_cycles
from litenpu.client.session import Session
from litenpu.errors import InputError
from litenpu.files import MAX_MODEL_BYTES, read_file

LABEL_WIDTH, BAR_WIDTH, BAR_HEIGHT, CHART_WIDTH = 200, 380, 14, 780


@dataclass(frozen=True)
class Benchmark:
    model: str
    macs: int
    cold_cycles: int
    cycles: int
    ms: float
    mac_use: float
    estimated_cycles: int
    vela_cycles: int | None
    """For the Ethos-U55."""
    vela_u85_cycles: int | None


@dataclass(frozen=True)
class Report:
    """What was measured on one core."""

    target: str
    board: str
    array: str
    clock_mhz: float
    results: Sequence[Benchmark]

    @property
    def label(self) -> str:
        simulated = ", simulated" * (self.target == "sim")
        return f"LiteNPU {self.array} on {self.board} at {self.clock_mhz:g} MHz{simulated}"

    @classmethod
    def read(cls, path: Path) -> Self:
        """From a file that holds its fields as JSON."""
        try:
            saved = json.loads(read_file(path, MAX_MODEL_BYTES))
            results = [Benchmark(**_typed(Benchmark, each)) for each in saved["results"]]
            return cls(**_typed(cls, saved, "results"), results=results)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise InputError(f"{path} is not a report; save what `litenpu bench --json` prints.") from None


def _typed(record: Any, values: dict[str, Any], *but: str) -> dict[str, Any]:
    """The fields of a dataclass from `values`. Raises TypeError at one of another type, or out of range."""
    kinds: dict[str, Any] = {field.name: field.type for field in fields(record) if field.name not in but}
    for name, kind in kinds.items():
        value = values[name]
        if not isinstance(value, int | float if kind is float else kind):
            raise TypeError(name)
        if isinstance(value, int | float) and not 0 <= value < 2**63:
            raise TypeError(name)
    return {name: values[name] for name in kinds}


def measure(session: Session, path: Path) -> Benchmark:
    """Run an image that has just been loaded from `path`, once cold and once warm."""
    device, image = session.device, session.image
    cold, warm = (device.run(session.handle, noise(image)).cycles for _ in range(2))
    if cold is None or warm is None:
        raise InputError(NO_CYCLES)
    board, figures = device.board, estimate(image, device.board)
    ms, use = warm / board.array_mhz / 1000, figures.macs / warm / board.config.macs
    peers = (vela_cycles(path, npu) for npu in ("u55", "u85"))
    return Benchmark(path.stem, figures.macs, cold, warm, ms, use, figures.warm, *peers)


def chart(reports: Sequence[Report]) -> str:
    """An SVG of each model's warm cycles on each core, and Vela's estimates. Each model has its own scale."""
    ours = cycle((svg.BLUE, svg.GREEN, svg.PURPLE, svg.ORANGE))
    colours = dict(zip(dict.fromkeys(report.label for report in reports), ours, strict=False))
    peers = {"Ethos-U55-256, Vela's estimate": svg.GREY, "Ethos-U85-256, Vela's estimate": svg.SLATE}
    models: dict[str, dict[str, tuple[int, str]]] = {}
    measured = [(report.label, result) for report in reports for result in report.results]
    for label, result in sorted(measured, key=lambda pair: pair[1].cycles):
        bars = models.setdefault(result.model, {})
        bars[label] = result.cycles, f", {result.ms:.3g} ms" if result.ms < 100 else f", {result.ms:,.0f} ms"
        for peer, count in zip(peers, (result.vela_cycles, result.vela_u85_cycles), strict=True):
            bars |= {peer: (count, "")} if count else {}
    colours |= {
        peer: colour for peer, colour in peers.items() if any(peer in bars for bars in models.values())
    }

    parts, y = [], 14
    for label, colour in colours.items():
        parts.append(svg.legend(LABEL_WIDTH, y, {label: colour}))
        y += BAR_HEIGHT + 2
    for model, bars in models.items():
        y, longest = y + 10, max(1, *(count for count, _ in bars.values()))
        parts.append(svg.text(LABEL_WIDTH - 10, y + (BAR_HEIGHT + 1) * len(bars) / 2, model[:28], "end"))
        for label in filter(bars.__contains__, colours):
            count, time = bars[label]
            width = BAR_WIDTH * count / longest
            parts += [
                svg.box(LABEL_WIDTH, y, width, BAR_HEIGHT, colours[label], label),
                svg.text(LABEL_WIDTH + width + 6, y + BAR_HEIGHT / 2, f"{count:,} cycles{time}"),
            ]
            y += BAR_HEIGHT + 1
    return svg.picture(CHART_WIDTH, y + 10, "Cycles an inference", parts) + "\n"
