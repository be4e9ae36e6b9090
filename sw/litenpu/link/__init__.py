"""The client of a SoC that runs the job server, through any litex_server."""

from litenpu.link.remote import RemoteDevice

__all__ = ["RemoteDevice"]
