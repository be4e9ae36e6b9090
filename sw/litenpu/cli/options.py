"""Options that several commands share. Each decorator hands the command values that are ready to use."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from litenpu.cli.console import log, print_table, progress
from litenpu.client.targets import LOCAL_TARGETS, choose_board
from litenpu.formats.boards import BOARDS, DEFAULT_BOARD, Board
from litenpu.inputs.features import KINDS, Features
from litenpu.inputs.pictures import Pixels
from litenpu.models import Source, outline_model, prepare_model

Command = Callable[..., Any]

PATH = click.Path(path_type=Path, readable=False)


class _OutputFile(click.Path):
    """A file to write. A path that cannot work is refused before any long work starts."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(value)
        super().convert(path, param, ctx)
        if not path.parent.is_dir():
            self.fail(f"there is no folder {path.parent}", param, ctx)
        return path


class _Numbers(click.ParamType[tuple[float, ...]]):
    """Numbers with commas between them. Each may be a fraction, such as 1/255."""

    name = "N[,N,N]"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            fractions = [text.partition("/") for text in value.split(",")]
            numbers = tuple(float(top) / float(bottom or 1) for top, _, bottom in fractions)
            if all(map(math.isfinite, numbers)):
                return numbers
        except (ValueError, ZeroDivisionError):
            pass
        self.fail(f"write numbers such as 0.5, 1/255 or 0.485,0.456,0.406, not {value!r}", param, ctx)


OUTPUT_FILE = _OutputFile(dir_okay=False, writable=True, readable=False)


@dataclass(frozen=True)
class ModelOptions:
    """MODEL, and how to quantise it and make its inputs."""

    path: Path
    calibrate: Path | None
    bits: int | None
    pixels: Pixels
    features: Features | None
    board: Board

    def prepare(self) -> Source:
        """The integer model. If it had to be calibrated, each layer's error and the verdict are shown."""
        source = prepare_model(
            self.path,
            self.calibrate,
            self.bits,
            self.pixels,
            self.features,
            board=self.board,
            progress=progress,
        )
        if source.errors:
            rows = [(each.name, each.kind, f"{each.own:.2%}", f"{each.total:.2%}") for each in source.errors]
            print_table(("layer", "operator", "own error", "error so far"), rows, numbers=2, stderr=True)
            worst = max(source.errors, key=lambda error: error.own)
            log.info(
                "The worst layer is %r, with a quantisation error of %.2f%%.", worst.name, 100 * worst.own
            )
        if source.report:
            source.report.announce()
        return source

    def outline(self) -> Source:
        """As `prepare`, for a command that needs no results, and so no samples."""
        return self.prepare() if self.calibrate else outline_model(self.path, self.bits)


def _check_target(ctx: click.Context, param: click.Parameter, target: str) -> str:
    if target not in LOCAL_TARGETS:
        from litenpu.link.routes import parse_route

        parse_route(target)
    return target


target_option = click.option(
    "--target",
    default="sim",
    show_default=True,
    metavar="TARGET",
    callback=_check_target,
    help="sim, emulator, a serial port such as /dev/ttyUSB0, udp://ADDRESS, or HOST:PORT of a litex_server.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
names_option = click.option("--names", type=PATH, metavar="FILE", help="Class names, one a line.")


def board_options(command: Command) -> Command:
    """Adds --board, --array and --system-mhz, and passes `board: Board`."""

    @click.option(
        "--board",
        metavar="BOARD",
        default=DEFAULT_BOARD,
        show_default=True,
        help=f"{', '.join(BOARDS)}, or a .toml file. A remote target reports its own.",
    )
    @click.option("--array", metavar="ROWSxCOLS", help="Another size for the MAC array, such as 8x8.")
    @click.option(
        "--system-mhz", type=int, metavar="MHZ", help="Another clock for the CPU and the DRAM, such as 50."
    )
    @functools.wraps(command)
    def wrapper(board: str, array: str | None, system_mhz: int | None, **others: Any) -> Any:
        return command(board=choose_board(board, array, system_mhz), **others)

    return wrapper


def model_options(*, required: bool = True) -> Callable[[Command], Command]:
    """Adds MODEL and the options for float models and for inputs, and passes `model: ModelOptions | None`.

    It stands above `board_options`, whose board decides how far a model is widened.
    """
    options = (
        click.argument("model", type=PATH, required=required),
        click.option(
            "--calibrate", type=PATH, help="Samples for a float model: a .npy, or a folder of pictures."
        ),
        click.option(
            "--bits",
            type=click.Choice([8, 16]),
            help="Bits of a float model's activations. The default is 8, and 16 where the output needs it.",
        ),
        click.option("--mean", type=_Numbers(), default="0", help="Subtracted from pixels, which span 0..1."),
        click.option("--std", type=_Numbers(), default="1", help="Then divides them: 1/255 gives 0..255."),
        click.option(
            "--resize",
            type=click.Choice(["stretch", "crop", "pad"]),
            help="How pictures get the model's size. The default stretches, but pads 28x28 to 32x32.",
        ),
        click.option(
            "--features",
            type=click.Choice(KINDS),
            help="What recordings become: TFLite Micro's filter bank, MLPerf Tiny's MFCCs, or samples.",
        ),
        click.option(
            "--feature-step",
            type=int,
            metavar="MS",
            help="From one frame of features to the next: 20, or 10 for a streaming model's micro.",
        ),
    )

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(model: Path | None, calibrate: Path | None, bits: int | None, **others: Any) -> Any:
            pixels = Pixels(others.pop("mean"), others.pop("std"), others.pop("resize"))
            features = Features.of(others.pop("features"), others.pop("feature_step"))
            board = choose_board(others["board"], others["array"], others["system_mhz"])
            chosen = model and ModelOptions(model, calibrate, bits, pixels, features, board)
            return command(model=chosen, **others)

        return functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), wrapper)

    return decorate
