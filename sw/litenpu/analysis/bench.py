"""One line of figures for each model: measured cycles, our estimate, and Arm's estimate for an Ethos-U55."""

import csv
import logging
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from litenpu.analysis import svg
from litenpu.analysis.estimate import estimate
from litenpu.analysis.profile import NO_CYCLES, noise
from litenpu.client.session import Session
from litenpu.errors import InputError

log = logging.getLogger(__name__)

VELA_SECONDS = 300
_VELA_OPTIONS = (
    "--accelerator-config=ethos-u55-256",
    "--config=Arm/vela.ini",
    "--system-config=Ethos_U55_High_End_Embedded",
    "--memory-mode=Sram_Only",
    "--optimise=Performance",
)


@dataclass(frozen=True)
class Benchmark:
    model: str
    macs: int
    cold_cycles: int
    cycles: int
    estimated_cycles: int
    vela_cycles: int | None


def measure(session: Session, path: Path) -> Benchmark:
    """Run an image that has just been loaded from `path`, once cold and once warm."""
    device, image = session.device, session.image
    cold, warm = (device.run(session.handle, noise(image)).cycles for _ in range(2))
    if cold is None or warm is None:
        raise InputError(NO_CYCLES)
    figures = estimate(image, device.board)
    return Benchmark(path.stem, figures.macs, cold, warm, figures.warm, vela_cycles(path))


def vela_cycles(path: Path) -> int | None:
    """Vela's estimate with 256 MACs and everything in SRAM, if Vela is installed and takes the model."""
    vela = shutil.which("vela")
    if vela is None or path.suffix != ".tflite":
        return None
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(path, Path(folder, "model.tflite"))
        command = [vela, "model.tflite", "--output-dir=.", *_VELA_OPTIONS]
        try:
            subprocess.run(command, cwd=folder, capture_output=True, timeout=VELA_SECONDS, check=True)
            (summary,) = Path(folder).glob("*_summary_*.csv")
            (row,) = csv.DictReader(summary.read_text().splitlines())
            return round(float(row["cycles_total"])) or None
        except (subprocess.SubprocessError, ValueError, KeyError):
            log.warning("Vela gave no estimate for %s.", path)
            return None


def chart(results: Sequence[Benchmark], label: str) -> str:
    """An SVG of each model's warm cycles beside Vela's estimate. Each pair of bars has its own scale."""
    colours = {label: svg.BLUE}
    if any(result.vela_cycles for result in results):
        colours["Ethos-U55-256, Vela's estimate"] = svg.GREY
    parts = [svg.legend(200, 14, colours)]
    for row, result in enumerate(results):
        counts, y = (result.cycles, result.vela_cycles or 0), 36 + 40 * row
        parts.append(svg.text(190, y + 15, result.model[-28:], "end"))
        for index, (count, colour) in enumerate(zip(counts, colours.values(), strict=False)):
            if count:
                width, top = 440 * count / max(counts), y + 15 * index
                parts += [
                    svg.box(200, top, width, 14, colour),
                    svg.text(206 + width, top + 7, f"{count:,} cycles"),
                ]
    return svg.picture(760, 40 + 40 * len(results), "Cycles an inference", parts) + "\n"
