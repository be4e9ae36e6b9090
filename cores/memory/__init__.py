"""The on-chip memories, the water level of a ring, and the CPU's way to read maps."""
