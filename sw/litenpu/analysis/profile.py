"""Measures an inference with the core's own counters."""

import numpy as np

from litenpu.analysis.figures import Figures, by_layer
from litenpu.client.session import Session
from litenpu.errors import DeviceError, InputError
from litenpu.formats.commands import COUNTERS
from litenpu.formats.image import HEADER
from litenpu.image import Image

NO_CYCLES = "The emulator counts no cycles; use the target sim or a board, or `litenpu estimate`."


def noise(image: Image) -> bytes:
    """Random bytes for the input region. The core's cycles do not depend on the values."""
    return np.random.default_rng(0).bytes(HEADER.unpack(image.device).input_bytes)


def profile(session: Session) -> Figures:
    """Run the image three times: to load its weights, to time it, and to trace it, which costs a little."""
    device, handle, image = session.device, session.handle, session.image
    inputs = noise(image)
    first = device.run(handle, inputs)
    warm, traced = device.run(handle, inputs), device.run(handle, inputs, trace=True)
    if warm.cycles is None or traced.cycles is None:
        raise InputError(NO_CYCLES)
    if not (warm.warm and traced.warm):
        raise DeviceError("The device ran another model in between; profile again when it is free.")
    starts = range(0, len(traced.trace), COUNTERS.size)
    layers = by_layer(image, [vars(COUNTERS.unpack(traced.trace, start)) for start in starts])
    firmware = traced.cycles - sum(layer.cycles for layer in layers)
    return Figures(image, device.board, layers, firmware, warm.cycles, None if first.warm else first.cycles)
