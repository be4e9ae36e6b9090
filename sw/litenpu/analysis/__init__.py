"""Where a model's cycles go, as measured or as estimated, and what a core costs in an FPGA."""
