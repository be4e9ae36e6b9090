"""What runs a program: the sequencer, the regions that it may touch, and the counters."""
