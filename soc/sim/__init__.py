"""The simulated SoC: a board's design under Verilator, behind a litex_server."""

from litenpu.soc.sim.options import Options
from litenpu.soc.sim.simulator import Simulator

__all__ = ["Options", "Simulator"]
