"""The gateware. `npu` holds the `engine`, which holds the `datapath`; the folders have one stage a file."""
