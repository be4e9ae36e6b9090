"""The command line. Each command is the `command` of the module with its name, imported when it is used."""

import signal
import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import FrameType

import click

from litenpu.cli.console import plain, show_log
from litenpu.errors import InputError, LiteNPUError

COMMANDS = {
    "demo": "Classify handwritten digits on the simulated SoC.",
    "run": "Run a model on pictures or arrays.",
    "eval": "Measure a classifier's accuracy.",
    "check": "Show where each operator runs, or why it cannot.",
    "compile": "Compile a model to a .lnpu image or a C array.",
    "profile": "Show where a model's cycles go.",
    "estimate": "Estimate cycles and FPGA resources without simulating.",
    "bench": "Measure every model in a folder.",
    "sim": "Keep a simulated SoC and its litex_server running.",
    "build": "Build a board's bitstream.",
    "selftest": "Check every unit of a device against known answers.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"litenpu.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group("litenpu", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="litenpu", message="%(package)s %(version)s")
@click.option("--debug", is_flag=True, help="Show a traceback if LiteNPU itself fails.")
def litenpu(debug: bool) -> None:
    """Run quantised networks on an open FPGA accelerator, its simulated SoC or its emulator.

    \b
    Examples:
      litenpu demo
      litenpu run model.tflite photo.jpg --names labels.txt
      litenpu run --help
    """


def main() -> None:
    """Run the command line as a process. A signal unwinds it, so that whatever it started is stopped."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _unwind)
    sys.exit(execute(sys.argv[1:]))


def execute(arguments: list[str]) -> int:
    """Run one command, report any error in one sentence, and return the exit status."""
    try:
        with show_log():
            return litenpu.main(arguments or ["--help"], "litenpu", standalone_mode=False) or 0
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "litenpu"
        return _fail(f"{error.format_message().rstrip('.')}; see `{command} --help`.", 2)
    except LiteNPUError as error:
        return _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except (click.Abort, KeyboardInterrupt):
        return _fail("Interrupted.", 128 + signal.SIGINT)
    except Exception as error:
        if "--debug" in arguments:
            raise
        if isinstance(error, OSError):
            return _fail(f"The system refused ({error}); check disk space and permissions.", 1)
        return _fail(_describe_bug(error), 1)


def _describe_bug(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"This is a bug in LiteNPU: {error!r} in {place.name}, {Path(place.filename).name}:{place.lineno}; "
        "please report it, with the output of `litenpu --debug ...`."
    )


def _fail(message: str, status: int) -> int:
    click.echo(f"Error: {plain(message)}", err=True)
    return status


def _unwind(number: int, frame: FrameType | None) -> None:
    sys.exit(128 + number)
