"""LiteX integration: `add_npu`, the board targets and the simulated SoC."""

from litenpu.formats.config import Config
from litenpu.soc.firmware import add_firmware, write_headers
from litenpu.soc.integration import add_npu

__all__ = ["Config", "add_firmware", "add_npu", "write_headers"]
