"""What the tools warn of. A warning is a fault unless it is known to be harmless."""

import re
from pathlib import Path

_SUSPECT = re.compile(r"warning\b|remapped", re.IGNORECASE)
"""nextpnr does not count it as a warning when it moves a DSP's control signal to another pin."""

_HARMLESS = (
    # Inputs of VexRiscv's instruction cache that lead nowhere in a CPU without an MMU.
    r"Wire \S+IBusCachedPlugin_(cache_io_cpu_fetch_isRemoved|mmuBus_rsp_bypassTranslation) is used but",
    # A name in one of Yosys's own files, which it reads as plain Verilog.
    r"The SystemVerilog keyword `bit' \(at /share/",
)


def unjudged(log: Path) -> list[str]:
    lines = filter(_SUSPECT.search, log.read_text(errors="replace").splitlines())
    return [line.strip() for line in lines if not any(re.search(known, line) for known in _HARMLESS)]
