"""`litenpu demo`."""

from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from litenpu.answers.classes import class_of, real_values
from litenpu.cli.options import board_options, target_option
from litenpu.cli.results import describe_cycles
from litenpu.client.session import open_session
from litenpu.formats.boards import Board
from litenpu.models import prepare_model

DATA = Path(__file__).parents[1] / "data"
MODEL = DATA / "lenet5_int8.tflite"
DIGITS = DATA / "digits.npy"

SHADES = " .:+#@"


@click.command("demo")
@target_option
@board_options
def command(target: str, board: Board) -> None:
    """Classify handwritten digits with the LeNet-5 that comes with LiteNPU.

    \b
    Examples:
      litenpu demo
      litenpu demo --board ulx3s-25f
      litenpu demo --target lab-pc:1234
    """
    source = prepare_model(MODEL)
    with open_session(source, target, board) as session:
        device = session.device.board
        click.echo(f"LeNet-5 on {target}, with {device.config.rows}x{device.config.cols} MACs")
        for digit in np.load(DIGITS):
            result = session.run([digit / 255])
            score = real_values(result.outputs, source.graph).max()
            lines = _draw(digit)
            middle = len(lines) // 2
            lines[middle - 1] += f"class {class_of(result.outputs, source.graph)} ({score:.1%})"
            lines[middle] += describe_cycles(result, device.array_mhz)
            click.echo("\n".join(line.rstrip() for line in lines))


def _draw(digit: NDArray[Any]) -> list[str]:
    """A character is about twice as tall as it is wide, so each stands for two rows."""
    cells = digit[4:28].reshape(12, 2, 32).mean(axis=1)
    return ["".join(SHADES[int(cell * len(SHADES) / 256)] for cell in row) for row in cells]
