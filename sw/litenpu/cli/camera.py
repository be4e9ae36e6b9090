"""The options that describe a camera's frames."""

import functools
import re
from typing import Any

import click

from litenpu.cli.options import Command
from litenpu.formats.frames import PIXEL_FORMATS
from litenpu.inputs.camera import Camera

_NUMBER = r"(\d{1,9})"


def _parts(option: str, pattern: str, text: str, example: str) -> tuple[str, ...]:
    if not (match := re.fullmatch(pattern, text.lower())):
        raise click.BadParameter(f"write it as {example}, not {text!r}", param_hint=option)
    return match.groups()


def camera_options(command: Command) -> Command:
    """Adds --camera, --pitch and --crop, and passes `camera: Camera | None`."""

    @click.option(
        "--camera",
        metavar="FORMAT:WxH",
        help=f"Take such frames, which the core converts and scales. FORMAT is {', '.join(PIXEL_FORMATS)}.",
    )
    @click.option("--pitch", type=int, metavar="BYTES", help="From one row of a frame to the next.")
    @click.option("--crop", metavar="X,Y,W,H", help="The part of a frame to use, from its top left corner.")
    @functools.wraps(command)
    def wrapper(camera: str | None, pitch: int | None, crop: str | None, **others: Any) -> Any:
        if camera is None:
            if pitch is not None or crop is not None:
                raise click.UsageError("--pitch and --crop describe frames, so they need --camera")
            return command(camera=None, **others)
        name, width, height = _parts("--camera", rf"(.+):{_NUMBER}x{_NUMBER}", camera, "rgb565:320x240")
        part = None
        if crop is not None:
            x, y, across, down = map(int, _parts("--crop", ",".join([_NUMBER] * 4), crop, "40,0,240,240"))
            part = x, y, across, down
        return command(camera=Camera(name, int(width), int(height), pitch, part), **others)

    return wrapper
