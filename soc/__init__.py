"""LiteX integration: `add_npu`, the board targets and the simulated SoC."""
