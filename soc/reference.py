"""Writes the page on registers from the gateware and the layouts: `python -m litenpu.soc.reference docs`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from litedram.common import LiteDRAMNativePort

from litenpu.cores.npu import NPU
from litenpu.formats import protocol
from litenpu.formats.config import Config
from litenpu.formats.markdown import enumeration, layout_table, table
from litenpu.soc.mailbox import Mailbox

_PAGE = """\
# Registers and records

<!-- Generated: python -m litenpu.soc.reference docs -->

Registers are LiteX CSRs of 32 bits. A SoC's own addresses are in its `csr.csv`, its `generated/csr.h` and its
descriptor. [The link](link.md) says how a host uses the mailbox, and [your own firmware](own-firmware.md) has
the driver that uses the core's registers.

## The core: `npu_*`

Do not write what describes a program, or read its outcome, while `status.busy` is set. The bus region
`npu_map` is a read-only window on the map memory, valid while the core is idle.

{core}

## The mailbox: `npu_mailbox_*`

{mailbox}

`lock` and `status` read as this, in {status}

## The descriptor

Read-only, at bus address {address:#x}. This is protocol version {version}, in {descriptor}

## Job

The registers `npu_mailbox_job_*`. Writing the last one hands the job over. {job}

## Reply

The registers `npu_mailbox_reply_*`. {reply}

## Enumerations

{kinds}

{states}

A reply's status, and what the driver's functions return as `LNPU_*`:

{statuses}
"""

_EVENT_REGISTERS = {
    "ev_status": "Always 0, since `done` is a pulse.",
    "ev_pending": "Bit 0, `done`: a program has ended, or has stopped with a fault. Write 1 to clear it.",
    "ev_enable": "Bit 0 lets `done` raise the interrupt.",
}


def _rows(module: Any, *, with_fields: bool) -> Iterator[tuple[str, ...]]:
    for index, register in enumerate(module.get_csrs()):
        if register.name.startswith(("job_", "reply_")):
            continue
        writable = hasattr(register, "storage") or not register.read_only
        meaning = _EVENT_REGISTERS.get(register.name, register.description or "")
        yield f"`{register.name}`", f"{4 * index:#04x}", "read, write" if writable else "read", meaning
        if with_fields and hasattr(register, "fields") and register.name not in _EVENT_REGISTERS:
            for field in register.fields.fields:
                last = field.offset + field.size - 1
                bits = f"bit {last}" if field.size == 1 else f"bits {field.offset} to {last}"
                values = ", ".join(f"{value} `{name}`" for value, name in field.values or ())
                access = "pulse" if field.pulse else ""
                yield f"`{register.name}.{field.name}`", bits, access, f"{field.description} {values}".strip()


def registers_page() -> str:
    heads = ("register", "offset", "access", "meaning")
    core = NPU(Config(rows=2, cols=2, lanes=1), LiteDRAMNativePort("both", 24, 16))
    statuses = ((status.value, f"`{status.name}`", meaning) for status, meaning in protocol.MEANINGS.items())
    return _PAGE.format(
        core=table(heads, _rows(core, with_fields=True)),
        mailbox=table(heads, _rows(Mailbox(), with_fields=False)),
        status=layout_table(protocol.MAILBOX_STATUS),
        address=protocol.DESCRIPTOR_ADDRESS,
        version=protocol.VERSION,
        descriptor=layout_table(protocol.DESCRIPTOR),
        job=layout_table(protocol.JOB),
        reply=layout_table(protocol.REPLY),
        kinds=enumeration(protocol.JobKind),
        states=enumeration(protocol.State),
        statuses=table(("value", "name", "meaning"), statuses),
    )


if __name__ == "__main__":
    Path(sys.argv[1], "registers.md").write_text(registers_page())
