"""Turns a design into Verilog in a process of its own, because LiteX logs freely and changes directory."""

import pickle
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from litenpu.errors import LiteNPUError
from litenpu.soc import tools
from litenpu.soc.integration import SoC
from litenpu.soc.shortcuts import check_alignment_early

TOP = "litenpu"


def generate(folder: Path, write: Callable[..., None], *arguments: object) -> None:
    """Call `write(*arguments)`, a module's function, in a process that has `folder` as its directory."""
    call = pickle.dumps(partial(write, *arguments)).hex()
    command = [sys.executable, "-P", "-m", "litenpu.soc.generate", call]
    # Migen's output follows the order of its sets.
    tools.run("Generating the SoC", command, folder / "litex.log", {"PYTHONHASHSEED": "0"})


def copy_cpu(soc: SoC) -> None:
    """The FPGA tools' sandbox may see no folder but the current one."""
    Path("cpu.v").write_text(check_alignment_early(Path(soc.platform.sources[0][0]).read_text()))


if __name__ == "__main__":
    try:
        pickle.loads(bytes.fromhex(sys.argv[1]))()
    except LiteNPUError as error:
        sys.exit(str(error))
