"""The client of a SoC that runs the job server, through litex_server, a serial port or UDP."""

from litenpu.link.remote import RemoteDevice

__all__ = ["RemoteDevice"]
