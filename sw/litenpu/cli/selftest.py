"""`litenpu selftest`."""

import click

from litenpu.cli.console import log, print_json, print_table
from litenpu.cli.options import board_options, json_option, target_option
from litenpu.client.targets import open_device
from litenpu.errors import DeviceError
from litenpu.formats.boards import Board
from litenpu.selftest import run_selftest


@click.command("selftest")
@target_option
@board_options
@json_option
def command(target: str, board: Board, as_json: bool) -> None:
    """Run known-answer programs on every multiplier and every word of the core's memories.

    If a check fails, the error names the unit to blame, and the exit status is 1.

    \b
    Examples:
      litenpu selftest --target lab-pc:1234
      litenpu selftest --board ulx3s-25f --json
    """
    with open_device(target, board, selftest=False) as device:
        report = run_selftest(device.examine, device.board.config, full=True)

    if as_json:
        checks = [{"name": name, "passed": passed} for name, passed in report.checks.items()]
        print_json({"passed": report.passed, "checks": checks})
    else:
        rows = [(name, "passed" if passed else "FAILED") for name, passed in report.checks.items()]
        print_table(("check", "result"), rows)
    if not report.passed:
        raise DeviceError(
            f"The self-test failed in {report.diagnosis}: check the board's power, and load a bitstream "
            "that was built with another --seed."
        )
    log.info("The self-test passed on %s.", device.board.name)
