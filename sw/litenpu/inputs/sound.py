"""Reads a recording as one channel at 16 kHz. The libraries for that are optional."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from litenpu.errors import InputError
from litenpu.files import MAX_DATA_BYTES

RATE = 16_000
SOUND_SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".mp3")
MAX_SECONDS = 3600
_LOUDEST = 16
"""Editors let floats overshoot their full scale of 1, but not by this much."""

Sound = NDArray[np.float32]


@contextmanager
def audio_extra() -> Iterator[None]:
    """Around the import of an optional library."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"Reading sound needs the module {error.name}; run `pip install soundfile soxr pymicro-features`."
        ) from None


def is_sound(path: Path, data: bytes) -> bool:
    return path.suffix.lower() in SOUND_SUFFIXES or data[8:12] == b"WAVE"


def decode_sound(data: bytes, say: Callable[[str], None]) -> Sound:
    """Samples whose full scale is 1."""
    with audio_extra():
        import soundfile
        import soxr
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            rate, channels = file.samplerate, file.channels
            if file.frames > MAX_SECONDS * rate or 4 * file.frames * channels > MAX_DATA_BYTES:
                raise InputError(
                    f"The recording is past the limit of {MAX_SECONDS // 60} minutes and "
                    f"{MAX_DATA_BYTES >> 20} MiB of samples; give a part of it."
                )
            samples = file.read(file.frames, "float32", always_2d=True)
    except soundfile.SoundFileError:
        raise InputError("This is not a whole recording; save it again as a PCM .wav file.") from None
    if not samples.size:
        raise InputError("The recording is empty, or its header says so; record or save it again.")
    if not (loudest := np.abs(samples).max()) <= _LOUDEST:
        raise InputError(
            f"The recording's samples reach {loudest:g}, where full scale is 1; "
            "scale them to -1..1, or save them as integers."
        )
    if channels > 1:
        say(f"{channels} channels are averaged.")
    if rate != RATE:
        say(f"Sound at {rate:,} Hz is resampled to {RATE:,} Hz.")
    mono = samples.mean(axis=1)
    return np.asarray(mono if rate == RATE else soxr.resample(mono, rate, RATE), np.float32)
