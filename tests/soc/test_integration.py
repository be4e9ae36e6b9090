"""`add_npu` in other people's SoCs."""

import re
import subprocess
import sys

import pytest
from litedram.common import LiteDRAMNativePort
from litex_boards.targets import radiona_ulx3s

from litenpu.formats import protocol
from litenpu.soc import add_firmware, add_npu
from tests.kit import ROOT
from tests.soc.kit import SMALL

EXAMPLE = ROOT / "examples/own_soc.py"


def stock_soc(**arguments):
    return radiona_ulx3s.BaseSoC(integrated_rom_size=0x8000, **arguments)


@pytest.mark.parametrize(("board", "has_ecp5_dsps"), [("ulx3s", True), ("arty", False)])
def test_the_example_generates_verilog_with_the_firmware_in_it(tmp_path, board, has_ecp5_dsps):
    subprocess.run([sys.executable, EXAMPLE, board, tmp_path], check=True, capture_output=True, timeout=900)
    (verilog,) = (tmp_path / "gateware").glob("*.v")
    assert ("MULT18X18D" in verilog.read_text()) == has_ecp5_dsps
    (rom,) = (tmp_path / "gateware").glob("*_rom.init")
    words = b"".join(int(word, 16).to_bytes(4, "little") for word in rom.read_text().split())
    assert words == (tmp_path / "firmware/objects/firmware.bin").read_bytes().ljust(len(words), b"\0")
    registers = (tmp_path / "csr.csv").read_text()
    assert all(name in registers for name in ("npu_control", "npu_mailbox_lock", "npu_interrupt"))


@pytest.mark.parametrize("bits", [16, 32, 64, 128, 256])
def test_the_descriptor_tells_of_the_port_and_the_registers(bits):
    soc = stock_soc(sys_clk_freq=40e6)
    add_npu(soc, SMALL, port=LiteDRAMNativePort("both", 24, bits))
    soc.finalize()
    descriptor = protocol.unseal(protocol.DESCRIPTOR, soc.npu_descriptor._contents())
    board = protocol.described_board(descriptor)
    assert (board.name, board.config, board.array_mhz, board.port_bits) == ("radiona_ulx3s", SMALL, 40, bits)
    assert 0 < board.port_bytes_per_cycle <= bits / 8
    assert (descriptor.core, descriptor.lock) == (soc.csr.regions["npu"].origin, 0)


@pytest.mark.parametrize("bits", [8, 512])
def test_other_ports_are_refused(bits):
    with pytest.raises(ValueError, match=str(bits)):
        add_npu(stock_soc(), SMALL, port=LiteDRAMNativePort("both", 24, bits))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"integrated_main_ram_size": 4096}, "call add_sdram before add_npu"),
        ({"csr_data_width": 8}, "csr_data_width=32"),
        ({"bus_standard": "axi-lite"}, "bus_standard='wishbone'"),
    ],
)
def test_a_soc_in_which_the_core_cannot_work_is_refused(arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        add_npu(stock_soc(**arguments), SMALL, with_server=True)


def test_the_job_server_needs_its_mailbox(tmp_path):
    soc = stock_soc()
    add_npu(soc, SMALL)
    with pytest.raises(ValueError, match="with_server=True"):
        add_firmware(soc, tmp_path)
