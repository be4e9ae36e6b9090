"""Known-answer programs for every unit of the core, and the verdict on what a device made of them."""

from litenpu.selftest.verdict import Report, run_selftest

__all__ = ["Report", "run_selftest"]
