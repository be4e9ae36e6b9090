"""Runs C files on the simulated ULX3S in place of the job server, and prints their console.

litenpu compile MODEL -o examples/firmware/model.h
python examples/firmware/simulate.py examples/firmware/main.c
"""

import sys

from litenpu.formats.boards import BOARDS
from litenpu.soc.sim import Simulator

with Simulator(BOARDS["ulx3s"], program=sys.argv[1:]) as simulator:
    print(simulator.console(until="finished with status"), end="")
