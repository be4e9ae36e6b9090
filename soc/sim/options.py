"""Ways in which a simulated SoC can differ from the usual one. Each combination is a build of its own."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    waveform: bool = False
    """Be able to write a VCD file."""
    serial_phy: bool = False
    """Pass the link through the board's UART, bit by bit, instead of byte by byte."""
    ethernet: bool = False
    """Add the Etherbone of a board that has one, with a PHY that takes frames from the host."""
    stock_etherbone: bool = False
    """With `ethernet`: take LiteX's `add_etherbone` as it comes, as a user's own SoC would."""
    standalone: bool = False
    """For a program of the user's: a console and larger memories in place of the mailbox."""
    caches: bool = False
    """Have the data cache and the L2 cache of a stock LiteX SoC."""
    faults: bool = False
    """Add a register, `faults_dram`, that breaks the DRAM."""
