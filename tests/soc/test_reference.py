import re

from litenpu.soc.reference import registers_page
from tests.kit import ROOT
from tests.soc.kit import address_of


def test_the_page_on_registers_is_current():
    page = ROOT / "docs/registers.md"
    assert page.read_text() == registers_page(), "run: python -m litenpu.soc.reference docs"


def test_its_offsets_are_those_that_litex_exports(soc):
    core, mailbox = registers_page().split("## The mailbox")
    for bank, first, text in ("npu", "control", core), ("npu_mailbox", "lock", mailbox):
        offsets = re.findall(r"^\| `(\w+)` \| (0x\w+) \|", text, re.MULTILINE)
        base = address_of(soc, f"{bank}_{first}")
        assert len(offsets) >= 5
        assert all(address_of(soc, f"{bank}_{name}") - base == int(offset, 0) for name, offset in offsets)
