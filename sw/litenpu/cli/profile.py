"""`litenpu profile`."""

from pathlib import Path

import click

from litenpu.analysis.figures import HEADERS, NUMBER_COLUMNS
from litenpu.analysis.page import page
from litenpu.analysis.profile import profile
from litenpu.cli.console import plain, print_json, print_table
from litenpu.cli.options import (
    OUTPUT_FILE,
    ModelOptions,
    board_options,
    json_option,
    model_options,
    target_option,
)
from litenpu.client.session import open_session
from litenpu.files import write_atomically
from litenpu.formats.boards import Board


@click.command("profile")
@model_options()
@target_option
@board_options
@click.option("--html", type=OUTPUT_FILE, help="Save a page with a timeline, a roofline and the memory map.")
@json_option
def command(model: ModelOptions, target: str, board: Board, html: Path | None, as_json: bool) -> None:
    """Show each layer's cycles, MAC use, DRAM traffic and waits, from the core's counters.

    \b
    Examples:
      litenpu profile kws.tflite
      litenpu profile kws.tflite --board ulx3s-25f --html kws.html
    """
    source = model.prepare()
    with open_session(source, target, board) as session:
        figures = profile(session)
    if html:
        write_atomically(html, page(figures, plain(model.path.name)).encode(errors="replace"))
    if as_json:
        print_json({"target": target, **figures.as_json(), **source.verdict()})
    else:
        print_table(HEADERS, figures.rows(), numbers=NUMBER_COLUMNS)
        click.echo(figures.summary())
