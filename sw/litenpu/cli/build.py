"""`litenpu build`."""

from dataclasses import asdict
from pathlib import Path

import click

from litenpu.analysis.resources import resources, verdict
from litenpu.cli.console import plain, print_json, print_table
from litenpu.cli.options import PATH, board_options, json_option
from litenpu.errors import InputError
from litenpu.formats.boards import Board
from litenpu.soc.build import Build, build, load, loader_of
from litenpu.soc.ethernet import IP_ADDRESS


@click.command("build")
@board_options
@click.option("--output", "-o", type=PATH, metavar="FOLDER", help="Where to build.  [default: build/BOARD]")
@click.option("--seed", type=click.IntRange(min=0), help="For place and route.  [default: the board's]")
@click.option("--ip-address", default=IP_ADDRESS, show_default=True, help="For a board with Etherbone.")
@click.option("--load", "must_load", is_flag=True, help="Then program the board, with openFPGALoader.")
@click.option("--cable", metavar="NAME", help="For --load: openFPGALoader's name of the programmer.")
@json_option
def command(
    board: Board,
    output: Path | None,
    seed: int | None,
    ip_address: str,
    must_load: bool,
    cable: str | None,
    as_json: bool,
) -> None:
    """Build a board's bitstream, with the firmware in it. It fails if timing or a check does.

    \b
    Examples:
      litenpu build --board ulx3s --load
      litenpu build --board ulx3s-25f --array 4x4 --seed 2 --json
    """
    if cable and not must_load:
        raise click.UsageError("--cable is for --load")
    if resources(board).dsps > board.parts.chip.dsps:  # This count is exact, and the others are not.
        raise InputError(verdict(board))
    if must_load:
        loader_of(board)
    result = build(board, output, seed=seed, ip_address=ip_address)
    if as_json:
        print_json(asdict(result) | {"bitstream": str(result.bitstream)})
    else:
        _show(result)
    if must_load:
        load(board, result.bitstream, cable)


def _show(result: Build) -> None:
    clocks = [(clock.net, f"{clock.mhz:.1f}", f"{clock.fmax_mhz:.1f}") for clock in result.clocks]
    print_table(("clock", "MHz", "closes at"), clocks, numbers=2)
    click.echo()
    paths = [(each.source, each.sink, f"{each.ns:.1f}", f"{each.limit_ns:.1f}") for each in result.crossings]
    print_table(("from clock", "to clock", "ns", "at most"), paths, numbers=2)
    click.echo()
    cells = [(name, f"{used:,}", f"{result.available[name]:,}") for name, used in result.resources.items()]
    print_table(("resource", "used", "of"), cells, numbers=2)
    click.echo(plain(f"\nWrote {result.bitstream}"))
