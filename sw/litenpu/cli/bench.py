"""`litenpu bench`."""

from dataclasses import asdict
from pathlib import Path

import click

from litenpu.analysis.bench import Benchmark, Report, chart, measure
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

HEADERS = ("model", "MACs", "cold", "warm", "ms", "MAC use", "estimate")
VELA_HEADERS = ("Vela U55", "Vela U85")


@click.command("bench")
@click.argument("folder", type=PATH, required=False)
@target_option
@board_options
@click.option("--chart", "chart_path", type=OUTPUT_FILE, help="Save the warm cycles as an SVG chart.")
@click.option(
    "--saved", type=PATH, metavar="FILE", multiple=True, help="Show too what an earlier --json printed."
)
@json_option
def command(
    folder: Path | None,
    target: str,
    board: Board,
    chart_path: Path | None,
    saved: tuple[Path, ...],
    as_json: bool,
) -> None:
    """Measure every integer model in and below FOLDER, cold and warm.

    If Arm's `vela` is on the PATH, its estimates for an Ethos-U55 and a U85 with 256 MACs stand beside each.

    \b
    Examples:
      litenpu bench models/
      litenpu bench models/ --board ecpix5 --json > ecpix5.json
      litenpu bench --saved ulx3s.json --saved ecpix5.json --chart cycles.svg
    """
    if folder is None and (as_json or not saved):
        raise InputError("There is nothing to measure; give a FOLDER of models.")
    reports = [Report.read(path) for path in saved]
    skipped: list[dict[str, str]] = []
    if folder is not None:
        reports.append(_measure_all(folder, target, board, skipped))
    if chart_path:
        write_atomically(chart_path, chart(reports).encode(errors="replace"))
    if as_json:
        print_json(asdict(reports[-1]) | {"skipped": skipped})
        return
    for report in reports:
        peers = any(result.vela_cycles or result.vela_u85_cycles for result in report.results)
        headers = HEADERS + VELA_HEADERS * peers
        print_table(
            headers, (_row(each)[: len(headers)] for each in report.results), numbers=len(headers) - 1
        )
        click.echo(f"Cycles of the array's clock: {plain(report.label)}.")


def _measure_all(folder: Path, target: str, board: Board, skipped: list[dict[str, str]]) -> Report:
    """Models that cannot run are added to `skipped`."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    if not paths:
        raise InputError(f"There are no models in {folder}; give a folder of {', '.join(SUFFIXES)} files.")
    if target == "emulator":
        raise InputError(NO_CYCLES)
    results = []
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
    return Report(target, board.name, board.config.array, board.array_mhz, results)


def _row(result: Benchmark) -> tuple[str, ...]:
    return (
        result.model,
        *(f"{count:,}" for count in (result.macs, result.cold_cycles, result.cycles)),
        f"{result.ms:.3f}",
        f"{result.mac_use:.0%}",
        f"{result.estimated_cycles:,}",
        *(f"{count:,}" if count else "" for count in (result.vela_cycles, result.vela_u85_cycles)),
    )
