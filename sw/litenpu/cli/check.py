"""`litenpu check`."""

from collections.abc import Sequence

import click

from litenpu.cli.console import log, plain, print_json, print_table
from litenpu.cli.options import ModelOptions, board_options, json_option, model_options
from litenpu.compiler.lowering import Verdict, check, needs_calibration
from litenpu.errors import InputError
from litenpu.files import about
from litenpu.formats.boards import Board
from litenpu.graph import Graph
from litenpu.importers.refusals import RefusedNode, RefusedNodes
from litenpu.models import Source, read_model
from litenpu.quantiser import sketch


@click.command("check")
@model_options()
@board_options
@json_option
def command(model: ModelOptions, board: Board, as_json: bool) -> None:
    """List MODEL's operators with where each runs, or why it cannot and what to do instead.

    An operator runs in the core, on the SoC's cpu, or on the host, or is folded into others. The exit status
    is 2 if the model cannot run.

    \b
    Examples:
      litenpu check kws.tflite
      litenpu check net.onnx --bits 16 --board ulx3s-25f
    """
    try:
        source = model.prepare() if model.calibrate else read_model(model.path)
        graph: Graph | None = source.graph
        quality = source.verdict()
        nodes: Sequence[RefusedNode] = ()
    except RefusedNodes as error:
        graph, nodes, quality = error.rest, error.nodes, {}
    is_float = graph is None or needs_calibration(graph)
    with about(model.path):
        graph = sketch(graph, model.bits) if graph and is_float else graph
        verdicts = check(graph, board.config) if graph else []
    verdicts += [
        Verdict(index, node.kind, node.name, None, f"it {node.reason}")
        for index, node in enumerate(nodes, len(verdicts))
    ]
    refused = [verdict for verdict in verdicts if verdict.place is None]

    if as_json:
        print_json(
            {"operators": [vars(verdict) for verdict in verdicts], "needs_calibration": is_float} | quality
        )
    else:
        rows = [(each.index, each.kind, each.place or "cannot run", each.name) for each in verdicts]
        print_table(("#", "operator", "where", "output"), rows)
        for verdict in refused:
            click.echo(plain(verdict.message))
    if refused or not graph:
        kinds = ", ".join(dict.fromkeys(verdict.kind for verdict in refused))
        raise InputError(f"{model.path} cannot run because of {kinds}; the list gives each cause and remedy.")
    Source(model.path, graph).compile(board)
    condition = ", once --calibrate gives samples to quantise it with" if is_float else ""
    log.info("The model runs on %s%s.", board.name, condition)
