"""Puts the build's own firmware, with a shorter memory test, in the routed design's ROM."""

import re
import shutil

import numpy as np

from litenpu.soc.firmware import compile_firmware
from litenpu.soc.generate import TOP
from litenpu.soc.routed.blocks import Made

MEMTEST_BYTES = 256


def _bits(values, count):
    return np.array(values)[:, None] >> np.arange(count) & 1


def shorten_memory_test(design, build, folder):
    """Yosys cuts the ROM into columns as it likes, so each is found by its contents."""
    old = [int(word, 16) for word in (build / f"{TOP}_rom.init").read_text().split()]
    shutil.copytree(build / "firmware", folder, ignore=shutil.ignore_patterns("objects"))
    assert np.trim_zeros(compile_firmware(folder), "b") == np.trim_zeros(old, "b"), "The firmware has changed"
    header = folder / "generated/soc.h"
    text = re.sub(r"(#define MEMTEST_DATA_SIZE) \d+", rf"\1 {MEMTEST_BYTES}", header.read_text())
    is_ddr3 = "ECP5DDRPHY" in (folder / "generated/sdram_phy.h").read_text()
    header.write_text(text + "#define CONFIG_BIOS_NO_DELAYS\n" * is_ddr3)
    new = compile_firmware(folder)
    assert len(new) <= len(old)
    before, after = _bits(old, 32), _bits(new + [0] * (len(old) - len(new)), 32)

    found = np.zeros_like(before, bool)
    for cell in design.cells["DP16KD"]:
        if cell.name.startswith("rom."):
            ram = Made(design, cell)
            width, entries = int(ram.mode("DATA_WIDTH_A", "")), _bits(ram.contents(), 9)
            used = 8 if width < 9 else 9
            rows = entries[:, :used].reshape(-1, width)
            for column in rows.T:
                for start in range(0, len(old), len(rows)):
                    part = before[start : start + len(rows)]
                    alike = (column[: len(part)] == part.T).all(axis=1) & part.any(axis=0)
                    matches = np.flatnonzero(alike & ~found[start])  # An instruction's low bits are alike.
                    if len(matches):
                        column[: len(part)] = after[start : start + len(rows), matches[0]]
                        found[start : start + len(rows), matches[0]] = True
                        break
            entries[:, :used] = rows.reshape(-1, used)
            ram.contents()[:] = (entries << np.arange(9)).sum(axis=1).tolist()
    assert (found | (before == after)).all(), "The block RAMs do not hold the firmware"
