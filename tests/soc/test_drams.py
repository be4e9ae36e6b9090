"""The DRAM chips' timing, against their data sheets."""

from dataclasses import replace

import pytest
from litedram import modules

from litenpu.formats.boards import BOARDS
from litenpu.soc import drams


@pytest.mark.parametrize("mhz", [50, 75, 100])
def test_the_ecpix5_waits_for_a_refresh_and_not_much_longer(mhz):
    cycles = drams.chip(replace(BOARDS["ecpix5"], system_mhz=mhz)).timing_settings.tRFC
    assert 260 <= cycles * 1000 / mhz <= 330


@pytest.mark.parametrize(
    ("name", "least_ns"),
    [("MT41K64M16", 110), ("MT41K128M16", 160), ("MT41J256M16", 260), ("MT41K512M16", 350)],
)
def test_each_density_gets_its_time(name, least_ns):
    module = drams.with_short_refresh(getattr(modules, name)(100e6, "1:2"))
    assert least_ns <= 10 * module.timing_settings.tRFC <= least_ns + 50
