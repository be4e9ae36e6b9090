import copy

import pytest

from litenpu.soc.ram_registers import register_outputs


def cell(kind, parameters, inputs, outputs):
    directions = dict.fromkeys(inputs, "input") | dict.fromkeys(outputs, "output")
    pins = {pin: [net] for pin, net in (inputs | outputs).items()}
    return {"type": kind, "parameters": parameters, "port_directions": directions, "connections": pins}


def flip_flop(source, net, clock=1, reset="0", **parameters):
    return cell(
        "TRELLIS_FF", {"CEMUX": "1 "} | parameters, dict(CLK=clock, LSR=reset, DI=source), dict(Q=net)
    )


def module(**cells):
    ram = cell("DP16KD", {}, dict(CLKA=1, CLKB=1), dict(DOB0=10, DOB1=11, DOB2=12))
    return {"cells": dict(ram=ram, first=flip_flop(10, 20), second=flip_flop(11, 21)) | cells}


def test_a_ram_takes_the_place_of_its_flip_flops():
    netlist = module()
    register_outputs(netlist)
    (ram,) = netlist["cells"].values()
    assert ram["parameters"] == {"REGMODE_A": "OUTREG", "REGMODE_B": "OUTREG"}
    assert [ram["connections"][pin] for pin in ("DOB0", "DOB1", "OCEA", "OCEB")] == [[20], [21], ["1"], ["1"]]


@pytest.mark.parametrize(
    "cells",
    [
        dict(second=flip_flop(11, 21, clock=2)),
        dict(second=flip_flop(11, 21, reset=3)),
        dict(second=flip_flop(11, 21, CEMUX="CE")),
        dict(second=flip_flop(11, 21, REGSET="SET")),
        dict(logic=cell("LUT4", {}, dict(A=11), dict(Z=30))),
        dict(logic=cell("LUT4", {}, dict(A=12), dict(Z=30))),
    ],
)
def test_any_other_reader_leaves_it_as_it_is(cells):
    netlist = module(**cells)
    before = copy.deepcopy(netlist)
    register_outputs(netlist)
    assert netlist == before
