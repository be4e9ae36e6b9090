"""Arm's estimates for its Ethos-U NPUs, with 256 MACs and everything in SRAM."""

import csv
import logging
import shutil
import subprocess
import tempfile
from pathlib import Path

log = logging.getLogger(__name__)

SECONDS = 300

_SYSTEMS = {"u55": "Ethos_U55_High_End_Embedded", "u85": "Ethos_U85_SYS_DRAM_Mid"}
_OPTIONS = ("--output-dir=.", "--config=Arm/vela.ini", "--memory-mode=Sram_Only", "--optimise=Performance")


def vela_cycles(path: Path, npu: str) -> int | None:
    """The cycles of the "u55" or the "u85", if Vela is installed and takes the model."""
    vela = shutil.which("vela")
    if vela is None or path.suffix != ".tflite":
        return None
    options = (f"--accelerator-config=ethos-{npu}-256", f"--system-config={_SYSTEMS[npu]}", *_OPTIONS)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(path, Path(folder, "model.tflite"))
        try:
            command = [vela, "model.tflite", *options]
            subprocess.run(command, cwd=folder, capture_output=True, timeout=SECONDS, check=True)
            (summary,) = Path(folder).glob("*_summary_*.csv")
            (row,) = csv.DictReader(summary.read_text().splitlines())
            return round(float(row["cycles_total"])) or None
        except (subprocess.SubprocessError, ValueError, KeyError):
            log.warning("Vela gave no estimate for %s on the %s.", path, npu.upper())
            return None
