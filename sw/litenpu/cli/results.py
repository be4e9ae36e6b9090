"""What the commands say of an inference: its cost, and whether its input suited it."""

from collections.abc import Sequence

import numpy as np

from litenpu.cli.console import log
from litenpu.client.session import Result
from litenpu.image import Image
from litenpu.inputs.ranges import range_warning
from litenpu.inputs.reader import Sample


def describe_cycles(result: Result, megahertz: float) -> str:
    if result.cycles is None:
        return "the emulator counts no cycles"
    milliseconds = result.cycles / megahertz / 1000
    state = "warm" if result.warm else "cold"
    return f"{result.cycles:,} cycles, {state} ({milliseconds:.3g} ms at {megahertz:g} MHz)"


def warn_of_range(name: object, steps: Sequence[Sample], image: Image) -> bool:
    """Warn if an INPUT's real values do not suit the model's range, and say whether they did not."""
    ports = () if image.head else image.inputs
    warnings = list(filter(None, map(range_warning, map(np.stack, zip(*steps, strict=True)), ports)))
    for warning in warnings:
        log.warning("%s: %s", name, warning)
    return bool(warnings)
