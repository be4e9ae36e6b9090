"""`litenpu compile`."""

from pathlib import Path

import click

from litenpu.analysis.explain import explain
from litenpu.cli.camera import camera_options
from litenpu.cli.console import plain
from litenpu.cli.options import OUTPUT_FILE, ModelOptions, board_options, model_options
from litenpu.compiler import compile_forms
from litenpu.errors import InputError
from litenpu.files import about, write_atomically
from litenpu.formats.boards import Board
from litenpu.formats.c_header import c_array
from litenpu.inputs.camera import Camera


@click.command("compile")
@model_options()
@click.option("--output", "-o", type=OUTPUT_FILE, required=True, help="A .lnpu image, or a .h or .c file.")
@camera_options
@board_options
@click.option(
    "--explain", "must_explain", is_flag=True, help="Print how each layer runs, why, and its commands."
)
def command(
    model: ModelOptions, output: Path, camera: Camera | None, board: Board, must_explain: bool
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
    """
    if output.suffix.lower() in (".tflite", ".onnx"):
        raise InputError(f"The output {output} is named like a model file; end its name with .lnpu or .h.")
    source = model.prepare().with_camera(camera, model.pixels)
    if must_explain:
        with about(source.path):
            compiled = compile_forms(source.graph, board)
        click.echo("\n".join(map(plain, explain(compiled))))
    image = compiled.image if must_explain else source.compile(board)
    is_c = output.suffix.lower() in (".h", ".c")
    write_atomically(output, c_array(image.device, output.stem).encode() if is_c else image.to_bytes())
    click.echo(plain(f"{output}: {len(image.layers)} layers, {len(image.device):,} bytes for {board.name}"))
