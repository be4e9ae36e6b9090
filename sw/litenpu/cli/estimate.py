"""`litenpu estimate`."""

import click
from msgspec.structs import asdict, astuple

from litenpu.analysis.estimate import estimate
from litenpu.analysis.figures import HEADERS, NUMBER_COLUMNS
from litenpu.analysis.resources import best_array, fits, resources, verdict
from litenpu.cli.console import print_json, print_table
from litenpu.cli.options import ModelOptions, board_options, json_option, model_options
from litenpu.formats.boards import Board


@click.command("estimate")
@model_options(required=False)
@board_options
@json_option
def command(model: ModelOptions | None, board: Board, as_json: bool) -> None:
    """Estimate a core's FPGA resources and, with MODEL, its cycles and DRAM traffic, without simulating.

    \b
    Examples:
      litenpu estimate --board ulx3s-25f --array 4x4
      litenpu estimate kws.tflite --array 8x8
    """
    source = model.outline() if model else None
    figures = estimate(source.compile(board), board) if source else None
    used, chip = resources(board), board.parts.chip
    array, largest = board.config.array, best_array(board)
    best = largest.config.array if largest else None
    if as_json:
        core = {"board": board.name, "array": array, "clock_mhz": board.array_mhz, "best_array": best}
        sizes = {"resources": asdict(used), "available": asdict(chip), "fits": fits(board)}
        print_json(core | sizes | (figures.as_json() | source.verdict() if source and figures else {}))
        return
    if figures:
        print_table(HEADERS, figures.rows(), numbers=NUMBER_COLUMNS)
        click.echo(f"Estimated: {figures.summary()}\n")
    rows = zip(("DSPs", "block RAMs", "LUTs"), astuple(used), astuple(chip), strict=True)
    cells = [(name, f"{count:,}", f"{limit:,}", f"{count / limit:.0%}") for name, count, limit in rows]
    print_table((f"{board.name}, {array}", "used", "available", "share"), cells, numbers=3)
    click.echo(verdict(board))
