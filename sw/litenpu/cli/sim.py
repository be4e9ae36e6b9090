"""`litenpu sim`."""

import time
from contextlib import suppress
from pathlib import Path

import click

from litenpu.cli.options import OUTPUT_FILE, board_options
from litenpu.formats.boards import Board


@click.command("sim")
@click.option("--port", type=click.IntRange(0, 65535), default=1234, show_default=True, help="0 takes any.")
@board_options
@click.option("--trace", type=OUTPUT_FILE, help="Save a waveform, for GTKWave.")
def command(port: int, board: Board, trace: Path | None) -> None:
    """Keep a simulated SoC and its litex_server running on loopback, until Ctrl-C.

    \b
    Example, in two terminals:
      litenpu sim --port 1234
      litenpu run kws.tflite yes.npy --target localhost:1234
    """
    from litenpu.soc.sim import Simulator

    with Simulator(board, port=port or None, trace=trace) as simulator, suppress(KeyboardInterrupt):
        click.echo(f"Simulating {board.name}; use --target localhost:{simulator.port}. Ctrl-C stops it.")
        click.echo(
            f"For LiteX's tools: litex_cli --port {simulator.port} --csr-csv {simulator.csr_csv} --regs"
        )
        while True:
            time.sleep(1)
            simulator.check()
