"""`litenpu estimate`."""

import click
from msgspec.structs import asdict, astuple

from litenpu.analysis import links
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
    """Estimate a core's FPGA resources and, with MODEL, its cycles, DRAM traffic and time over each link.

    \b
    Examples:
      litenpu estimate --board ulx3s-25f --array 4x4
      litenpu estimate kws.tflite --array 8x8
    """
    source = model.outline() if model else None
    figures = estimate(source.compile(board), board) if source else None
    times = links.end_to_end(figures.image.device, board, figures.warm) if figures else []
    used, chip = resources(board), board.parts.chip
    array, largest = board.config.array, best_array(board)
    best = largest.config.array if largest else None
    if as_json:
        core = {"board": board.name, "array": array, "clock_mhz": board.array_mhz, "best_array": best}
        sizes = {"resources": asdict(used), "available": asdict(chip), "fits": fits(board)}
        record = core | sizes
        if source and figures:
            record |= figures.as_json() | source.verdict() | {"links": [each.as_json() for each in times]}
        print_json(record)
        return
    if figures:
        print_table(HEADERS, figures.rows(), numbers=NUMBER_COLUMNS)
        click.echo(f"Estimated: {figures.summary()}\n")
        print_table(links.HEADERS, [each.row() for each in times], numbers=links.NUMBER_COLUMNS)
        click.echo(f"{links.verdict(times)}\n")
    rows = zip(("DSPs", "block RAMs", "LUTs"), astuple(used), astuple(chip), strict=True)
    cells = [(name, f"{count:,}", f"{limit:,}", f"{count / limit:.0%}") for name, count, limit in rows]
    print_table((f"{board.name}, {array}", "used", "available", "share"), cells, numbers=3)
    click.echo(verdict(board))
