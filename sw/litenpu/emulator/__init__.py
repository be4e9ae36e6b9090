"""Runs images in numpy, command by command, with the results of the RTL but not its timing."""

from litenpu.emulator.device import Emulator

__all__ = ["Emulator"]
