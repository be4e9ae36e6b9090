"""The gateware: one pipeline stage a file, joined in `npu`."""
