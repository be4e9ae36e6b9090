"""Reads a recording as one channel at 16 kHz. The libraries for that are optional."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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


def decode_sound(data: bytes) -> tuple[Sound, int]:
    """A file's samples, with a column for each channel, and their rate."""
    with audio_extra():
        import soundfile
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            _check_length(file.frames, file.channels, file.samplerate)
            return file.read(file.frames, "float32", always_2d=True), file.samplerate
    except soundfile.SoundFileError:
        raise InputError("This is not a whole recording; save it again as a PCM .wav file.") from None


def as_sound(samples: NDArray[Any], rate: int, say: Callable[[str], None]) -> Sound:
    """One channel at `RATE`, whose full scale is 1, from a row for each instant."""
    if not samples.size:
        raise InputError("The recording is empty, or its header says so; record or save it again.")
    if samples.ndim not in (1, 2) or samples.size > len(samples) ** 2 or not rate >= 1:
        raise InputError(
            f"The sound has shape {samples.shape} and a rate of {rate}; give a row of channels for each "
            "instant, and the rate in Hz."
        )
    samples = samples.reshape(len(samples), -1)
    channels = samples.shape[1]
    _check_length(len(samples), channels, rate)
    if samples.dtype == np.int16:
        samples = samples / np.float32(32768)
    elif samples.dtype.kind != "f":
        raise InputError(f"The samples are {samples.dtype}; give int16, or floats in -1..1.")
    if not (loudest := np.abs(samples).max()) <= _LOUDEST:
        raise InputError(
            f"The recording's samples reach {loudest:g}, where full scale is 1; "
            "scale them to -1..1, or save them as integers."
        )
    if channels > 1:
        say(f"{channels} channels are averaged.")
    mono = np.asarray(samples.mean(axis=1), np.float32)
    if rate == RATE:
        return mono
    with audio_extra():
        import soxr
    say(f"Sound at {rate:,} Hz is resampled to {RATE:,} Hz.")
    return np.asarray(soxr.resample(mono, rate, RATE), np.float32)


def _check_length(instants: int, channels: int, rate: int) -> None:
    if instants > MAX_SECONDS * rate or 4 * instants * channels > MAX_DATA_BYTES:
        raise InputError(
            f"The recording is past the limit of {MAX_SECONDS // 60} minutes and "
            f"{MAX_DATA_BYTES >> 20} MiB of samples; give a part of it."
        )
