"""LiteNPU: an open CNN accelerator for LiteX."""
