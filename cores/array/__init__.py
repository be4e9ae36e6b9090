"""From a COMPUTE to its sums: window reader, pacer, operand fetch, MACs and drain."""
