"""`litenpu compile`."""

from collections.abc import Sequence
from pathlib import Path

import click

from litenpu.analysis.explain import explain
from litenpu.cli.camera import camera_options
from litenpu.cli.console import plain
from litenpu.cli.options import OUTPUT_FILE, PATH, ModelOptions, board_options, model_options
from litenpu.compiler import compile_forms
from litenpu.compiler.lowering import needs_calibration
from litenpu.errors import InputError
from litenpu.files import about, write_atomically
from litenpu.formats.boards import Board
from litenpu.formats.c_header import c_array
from litenpu.inputs.camera import Camera
from litenpu.models import Source, compile_sharing, read_model


@click.command("compile")
@model_options()
@click.option("--output", "-o", type=OUTPUT_FILE, required=True, help="A .lnpu image, or a .h or .c file.")
@click.option(
    "--with",
    "others",
    type=(PATH, OUTPUT_FILE),
    multiple=True,
    metavar="MODEL FILE",
    help="Compile this integer model or .lnpu image too, so that all stay warm while they take turns.",
)
@camera_options
@board_options
@click.option(
    "--explain", "must_explain", is_flag=True, help="Print how each layer runs, why, and its commands."
)
def command(
    model: ModelOptions,
    output: Path,
    others: Sequence[tuple[Path, Path]],
    camera: Camera | None,
    board: Board,
    must_explain: bool,
) -> None:
    """Compile MODEL for a board's core.

    A .lnpu image holds the quantised model too, so it runs on any other board as well. A .h or .c file holds
    the image as an array named after that file, for firmware that runs without a host.

    \b
    Examples:
      litenpu compile net.onnx --calibrate samples.npy -o net.lnpu
      litenpu compile kws.tflite --board ecpix5 -o kws.h
      litenpu compile kws.tflite -o kws.lnpu --explain
      litenpu compile vww.tflite --camera rgb565:320x240 --resize crop -o vww.h
      litenpu compile vww.tflite -o vww.h --with kws.tflite kws.h
    """
    outputs = [output, *(path for _, path in others)]
    _check_outputs(outputs)
    partners = [_partner(path) for path, _ in others]
    source = model.prepare().with_camera(camera, model.pixels)
    compiled = compile_sharing([source, *partners], board) if partners else []
    if must_explain:
        with about(source.path):
            compiled = compiled or [compile_forms(source.graph, board)]
        click.echo("\n".join(plain(line) for each in compiled for line in explain(each)))
    images = [each.image for each in compiled] or [source.compile(board)]
    for path, image in zip(outputs, images, strict=True):
        is_c = path.suffix.lower() in (".h", ".c")
        write_atomically(path, c_array(image.device, path.stem).encode() if is_c else image.to_bytes())
        click.echo(plain(f"{path}: {len(image.layers)} layers, {len(image.device):,} bytes for {board.name}"))


def _check_outputs(outputs: Sequence[Path]) -> None:
    for path in outputs:
        if path.suffix.lower() in (".tflite", ".onnx"):
            raise InputError(f"The output {path} is named like a model file; end its name with .lnpu or .h.")
        if [other.resolve() for other in outputs].count(path.resolve()) > 1:
            raise InputError(f"Two models would be written to {path}; give each a file of its own.")


def _partner(path: Path) -> Source:
    source = read_model(path)
    with about(path):
        if needs_calibration(source.graph):
            raise InputError(
                "It needs --calibrate; compile it to a .lnpu image first, and give that to --with."
            )
    return source
