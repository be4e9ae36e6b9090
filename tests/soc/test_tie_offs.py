"""Constant pins get drivers of their own, and keep their values."""

from litenpu.soc.tie_offs import tie_off_locally


def test_each_routed_constant_has_a_driver_beside_it_with_the_same_value():
    pins = {
        "dsp": ("MULT18X18D", {"CE0": ["1"], "CE3": ["1"], "RST0": ["0"], "RST1": [2], "A0": ["0"]}),
        "ram": ("TRELLIS_DPR16X4", {"WAD": [3, "0", "0", "x"]}),
        "block": ("DP16KD", {"RSTA": ["0"]}),
    }
    cells = {name: {"type": kind, "connections": wires} for name, (kind, wires) in pins.items()}
    cells["dsp"]["attributes"] = {"BEL": "X4/Y10/MULT18_0"}
    tie_off_locally({"cells": cells, "netnames": {"bus": {"bits": [2, 3, "0"]}}})

    luts = [cell for cell in cells.values() if cell["type"] == "LUT4"]
    tables = {lut["connections"]["Z"][0]: lut["parameters"]["INIT"] for lut in luts}
    dsp, ram = pins["dsp"][1], pins["ram"][1]["WAD"]
    assert len(tables) == 4 and min(tables) > 3
    assert tables[dsp["CE0"][0]] == tables[dsp["CE3"][0]] == "1" * 16 and dsp["CE0"] != dsp["CE3"]
    assert tables[dsp["RST0"][0]] == tables[ram[1]] == "0" * 16 and ram[2] == ram[1] != dsp["RST0"][0]
    assert (dsp["RST1"], dsp["A0"], ram[0], ram[3], pins["block"][1]) == ([2], ["0"], 3, "x", {"RSTA": ["0"]})


def test_the_dsps_of_a_block_share_their_drivers_and_so_do_all_without_a_site():
    sites = ("X4/Y10/MULT18_0", "X9/Y10/MULT18_5", "X13/Y10/MULT18_0", "X4/Y34/MULT18_0", "", "")
    dsps = [{"type": "MULT18X18D", "attributes": {"BEL": at}, "connections": {"RST0": ["0"]}} for at in sites]
    cells = dict(zip("abcdef", dsps, strict=True))
    tie_off_locally({"cells": cells, "netnames": {"bus": {"bits": [2]}}})
    assert [dsp["connections"]["RST0"] for dsp in dsps] == [[3], [3], [4], [5], [6], [6]]
