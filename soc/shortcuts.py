"""Shorter ways for the slowest paths of the stock CPU and DRAM controller. Neither changes what they do."""

import re
from typing import Any

from migen import Signal

_ALIGNMENT_CHECK = re.compile(r"^  assign execute_ALIGNEMENT_FAULT = .*$", re.MULTILINE)
_LOW_BITS = """\
  wire [1:0] offset_bits = execute_MEMORY_STORE ? execute_INSTRUCTION[8:7] : execute_INSTRUCTION[21:20];
  wire [1:0] address_bits = execute_RS1[1:0] ^ offset_bits ^ {execute_RS1[0] & offset_bits[0], 1'b0};
"""


def check_alignment_early(vexriscv: str) -> str:
    """Its Verilog, with an adder of two bits for the alignment check, which every stall waits for."""
    return _ALIGNMENT_CHECK.sub(
        lambda line: _LOW_BITS + line[0].replace("dBus_cmd_payload_address", "address_bits"), vexriscv
    )


def issue_commands_late(dram: Any) -> None:
    """A command that the firmware gives the DRAM goes from a register to the pins, not from the bus."""
    for number in range(dram.controller.settings.phy.nphases):
        issue = getattr(dram.dfii, f"pi{number}")._command_issue
        issued, issue.re = issue.re, Signal(name="issuing")
        dram.sync += issued.eq(issue.re)
