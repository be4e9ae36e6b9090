"""From sums to memory: requantiser, look-up, pool, packer and writer."""
