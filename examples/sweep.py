"""Builds and measures several arrays on one board, and plots time against size.

    python -m examples.sweep MODELS --plot sweep.svg

Each array takes a place and route, unless --no-build takes the board's clock for granted. Results are kept in
the work folder, so a sweep can be resumed.
"""

import argparse
import json
import math
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from litenpu.analysis import svg
from litenpu.files import write_atomically

ARRAYS = ("2x2", "4x4", "8x8", "16x16")
COLOURS = (svg.BLUE, svg.ORANGE, svg.GREEN, svg.PURPLE, svg.GREY)
LEFT, RIGHT, TOP, BOTTOM = 100, 680, 40, 340


@dataclass(frozen=True)
class Point:
    array: str
    mhz: float
    cycles: dict[str, int]

    @property
    def macs(self) -> int:
        return math.prod(map(int, self.array.split("x")))

    def milliseconds(self, model: str) -> float:
        return self.cycles[model] / self.mhz / 1000


def report(kept: Path, *arguments: str | Path) -> Any:
    """What `litenpu ARGUMENTS --json` prints, unless it is in `kept` already."""
    if not kept.exists():
        done = subprocess.run([sys.executable, "-m", "litenpu", *arguments, "--json"], stdout=subprocess.PIPE)
        if done.returncode:
            sys.exit(done.returncode)
        write_atomically(kept, done.stdout)
    return json.loads(kept.read_text())


def measure(models: Path, board: str, array: str, work: Path, build: bool) -> Point:
    folder, core = work / f"{board}-{array}", ("--board", board, "--array", array)
    folder.mkdir(parents=True, exist_ok=True)
    bench = report(folder / "bench.json", "bench", models, *core)
    mhz = bench["clock_mhz"]
    if build:
        mhz = report(folder / "build.json", "build", "--output", folder, *core)["fmax_mhz"]
    return Point(array, mhz, {result["model"]: result["cycles"] for result in bench["results"]})


def plot(points: Sequence[Point]) -> str:
    """Each model's time at each array's clock. Both axes are logarithmic."""
    models = dict(zip(points[0].cycles, COLOURS, strict=False))
    times = [math.log10(point.milliseconds(model)) for point in points for model in models]
    low, high = math.floor(min(times)), math.floor(max(times)) + 1
    doublings = math.log2(points[-1].macs / points[0].macs) or 1

    def x(point: Point) -> float:
        return LEFT + (RIGHT - LEFT) * math.log2(point.macs / points[0].macs) / doublings

    def y(milliseconds: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(milliseconds) - low) / (high - low)

    parts = [svg.legend(20, 14, models)]
    for tick in (10.0**decade for decade in range(low, high + 1)):
        parts += [
            svg.line(LEFT, y(tick), RIGHT, y(tick)),
            svg.text(LEFT - 12, y(tick), f"{tick:g} ms", "end"),
        ]
    for point in points:
        labels = (point.array, f"{point.macs} MACs", f"{point.mhz:.1f} MHz")
        parts.append(svg.line(x(point), TOP, x(point), BOTTOM))
        parts += [svg.text(x(point), BOTTOM + 16 * row, text, "middle") for row, text in enumerate(labels, 1)]
    for model, colour in models.items():
        spots = [(x(point), y(point.milliseconds(model))) for point in points]
        parts += [svg.line(*start, *end, colour, 2) for start, end in pairwise(spots)]
        for point, (cx, cy) in zip(points, spots, strict=True):
            hint = f"{model} on {point.array}: {point.cycles[model]:,} cycles"
            parts.append(svg.shape("circle", hint, cx=cx, cy=cy, r=3.5, fill=colour))
    return svg.picture(760, BOTTOM + 64, "Time an inference by array size, simulated", parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, help=f"a folder of models; the first {len(COLOURS)} are plotted")
    parser.add_argument("--board", default="ulx3s")
    parser.add_argument("--arrays", nargs="+", default=ARRAYS, metavar="ROWSxCOLS")
    parser.add_argument("--work", type=Path, default=Path("build/sweep"))
    parser.add_argument("--plot", type=Path, default=Path("sweep.svg"))
    parser.add_argument("--build", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    points = [
        measure(options.models, options.board, array, options.work, options.build) for array in options.arrays
    ]
    write_atomically(options.plot, plot(sorted(points, key=lambda point: point.macs)).encode())


if __name__ == "__main__":
    main()
