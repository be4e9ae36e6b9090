"""TFLite Micro's audio front end.

pymicro-features holds its C code, but its Python class fixes the step at 10 ms. Every other frame of that is
not a step of 20 ms, since each frame moves the estimate of the noise. So the C functions are called directly.
"""

import ctypes
import struct
from typing import ClassVar

import numpy as np

from litenpu.inputs.sound import RATE, Sound, audio_extra

WINDOW_MS, BANDS = 30, 40
_UNIT = 1 / 25.6
"""What the training scripts multiply its integers by."""
_STATE_WORDS = 512
"""Ample room for a `FrontendState`."""


class _Output(ctypes.Structure):
    _fields_: ClassVar = [("values", ctypes.POINTER(ctypes.c_uint16)), ("size", ctypes.c_size_t)]


def _config(step_ms: int) -> bytes:
    """A `FrontendConfig` with the settings that micro_speech and microWakeWord share."""
    window, bands = (WINDOW_MS, step_ms), (BANDS, 7500, 125, 0)
    noise_reduction, gain_control, logarithm = (10, 0.025, 0.06, 0.05), (1, 0.95, 80, 21), (1, 6)
    return struct.pack("NN iffi ifff iffi ii", *window, *bands, *noise_reduction, *gain_control, *logarithm)


def filter_bank(sound: Sound, step_ms: int) -> Sound:
    """A row of bands for each whole window."""
    with audio_extra():
        import micro_features_cpp
    library = ctypes.CDLL(micro_features_cpp.__file__)
    library.FrontendProcessSamples.restype = _Output
    samples = np.rint(sound * 32768).clip(-32768, 32767).astype(np.int16)
    state, used, rows = (ctypes.c_uint64 * _STATE_WORDS)(), ctypes.c_size_t(), []
    if not library.FrontendPopulateState(_config(step_ms), state, RATE):
        raise MemoryError
    try:
        while samples.size:
            count = ctypes.c_size_t(samples.size)
            output = library.FrontendProcessSamples(state, samples.ctypes, count, ctypes.byref(used))
            if output.size:
                rows.append(output.values[:BANDS])
            samples = samples[used.value :]
    finally:
        library.FrontendFreeStateContents(state)
    return np.array(rows, np.float32) * np.float32(_UNIT)
