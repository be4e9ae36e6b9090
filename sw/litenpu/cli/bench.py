"""`litenpu bench`."""

from dataclasses import asdict
from pathlib import Path

import click

from litenpu.analysis.bench import Benchmark, chart, measure
from litenpu.analysis.profile import NO_CYCLES
from litenpu.cli.console import log, plain, print_json, print_table, progress
from litenpu.cli.options import OUTPUT_FILE, PATH, board_options, json_option, target_option
from litenpu.client.session import Session
from litenpu.client.targets import open_device
from litenpu.errors import InputError
from litenpu.files import write_atomically
from litenpu.formats.boards import Board
from litenpu.models import prepare_model

SUFFIXES = (".tflite", ".onnx", ".lnpu")


@click.command("bench")
@click.argument("folder", type=PATH)
@target_option
@board_options
@click.option("--chart", "chart_path", type=OUTPUT_FILE, help="Save the warm cycles as an SVG chart.")
@json_option
def command(folder: Path, target: str, board: Board, chart_path: Path | None, as_json: bool) -> None:
    """Measure every integer model in and below FOLDER, cold and warm.

    If Arm's `vela` is on the PATH, its estimate for an Ethos-U55 with 256 MACs stands beside each.

    \b
    Examples:
      litenpu bench models/
      litenpu bench models/ --board ecpix5 --chart cycles.svg
    """
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    if not paths:
        raise InputError(f"There are no models in {folder}; give a folder of {', '.join(SUFFIXES)} files.")
    if target == "emulator":
        raise InputError(NO_CYCLES)
    results, skipped = [], []
    with open_device(target, board) as device:
        board = device.board
        for path in progress(paths, "Measuring"):
            try:
                image = prepare_model(path).compile(board)
            except InputError as error:
                log.info("Skipped: %s", error)
                skipped.append({"model": path.stem, "reason": str(error)})
                continue
            results.append(measure(Session.load(device, image), path))
    if not results:
        raise InputError(f"None of the models in {folder} can run; `litenpu check` says why.")

    label = f"LiteNPU {board.config.rows}x{board.config.cols} on {board.name}" + ", simulated" * (
        target == "sim"
    )
    if chart_path:
        write_atomically(chart_path, chart(results, label).encode(errors="replace"))
    if as_json:
        records = [asdict(result) for result in results]
        print_json({"target": target, "board": board.name, "results": records, "skipped": skipped})
        return
    headers = (
        "model",
        "MACs",
        "cold",
        "warm",
        f"ms at {board.array_mhz:g} MHz",
        "MAC use",
        "estimate",
        "Vela",
    )
    columns = len(headers) - (not any(result.vela_cycles for result in results))
    print_table(headers[:columns], (_row(result, board)[:columns] for result in results), numbers=columns - 1)
    click.echo(f"Cycles of the array's clock: {plain(label)}.")


def _row(result: Benchmark, board: Board) -> tuple[str, ...]:
    return (
        result.model,
        *(f"{count:,}" for count in (result.macs, result.cold_cycles, result.cycles)),
        f"{result.cycles / board.array_mhz / 1000:.3f}",
        f"{result.macs / result.cycles / board.config.macs:.0%}",
        f"{result.estimated_cycles:,}",
        f"{result.vela_cycles:,}" if result.vela_cycles else "",
    )
