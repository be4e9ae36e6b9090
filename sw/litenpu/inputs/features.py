"""From a recording to a model's input values: its features, and the part of them that each step takes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from litenpu.errors import InputError
from litenpu.graph import Tensor
from litenpu.inputs.filter_bank import BANDS, WINDOW_MS, filter_bank
from litenpu.inputs.fitting import squeezed
from litenpu.inputs.sound import RATE, Sound

KINDS = ("micro", "mfcc", "raw")
_MS = RATE // 1000
_WINDOW = WINDOW_MS * _MS
_COEFFICIENTS = 10
_STREAMING_STEP_MS, _CLIP_STEP_MS = 10, 20
_SHORTEST_CLIP = RATE // 2
"""A model with state that takes this many samples at once is a recurrent classifier of clips."""


@dataclass(frozen=True)
class Features:
    """`kind` is one of `KINDS`. `step_ms` is the time from one frame to the next, or None for the usual."""

    kind: str
    step_ms: int | None = None

    @classmethod
    def of(cls, kind: str | None, step_ms: int | None) -> "Features | None":
        """From a user's options."""
        if kind not in (None, *KINDS):
            raise InputError(f"There are no features {kind!r}; choose one of {', '.join(KINDS)}.")
        if step_ms is not None and (kind in (None, "raw") or step_ms not in range(1, WINDOW_MS + 1)):
            raise InputError(
                f"--feature-step is for micro and mfcc features; give those, and 1 to {WINDOW_MS} ms."
            )
        return cls(kind, step_ms and int(step_ms)) if kind else None

    def steps(
        self, sound: Sound, tensor: Tensor, has_state: bool, say: Callable[[str], None]
    ) -> tuple[Sound, list[float]]:
        """Each inference's input. If the model streams, also the second at which each one's sound ends."""
        if (frames := _frames(self.kind, tensor)) is None:
            raise InputError(
                f"Input {tensor.name!r} has shape {tensor.shape}, which holds no {self.kind} features; "
                "choose other --features, or give the model's own as a .npy file."
            )
        rows, width = frames
        is_raw = self.kind == "raw"
        streams = has_state and rows * (1 if is_raw else _CLIP_STEP_MS * _MS) < _SHORTEST_CLIP
        step_ms = self.step_ms or (_STREAMING_STEP_MS if streams and self.kind == "micro" else _CLIP_STEP_MS)
        window, hop = (1, 1) if is_raw else (_WINDOW, step_ms * _MS)
        length = window + (rows - 1) * hop
        form = "samples in -1..1" if is_raw else f"{self.kind} features, a frame every {step_ms} ms"
        use = f"steps through them, {rows} at a time" if streams else f"takes {length / RATE:.3g} s"
        say(f"Recordings become {form}. The model {use}.")
        if sound.size < length:
            say("Shorter recordings are padded with silence.")
            sound = np.pad(sound, (0, length - sound.size))
        elif not streams and sound.size >= length + max(hop, _CLIP_STEP_MS * _MS):
            say("Of longer recordings, the loudest part is used.")
            sound = _loudest(sound, length)

        if self.kind == "micro":
            sound = filter_bank(sound, step_ms)
        elif self.kind == "mfcc":
            sound = mfcc(sound, hop, width)
        count = len(sound) // rows if streams else 1
        ends = [(length + step * rows * hop) / RATE for step in range(count)] if streams else []
        return sound[: count * rows].reshape(count, *tensor.shape), ends


def _frames(kind: str, tensor: Tensor) -> tuple[int, int] | None:
    """The rows and columns of features that an input holds, if it holds any."""
    width = {"micro": BANDS, "mfcc": _COEFFICIENTS, "raw": 1}[kind]
    match squeezed(tensor.shape):
        case (size,) if size % width == 0:
            return size // width, width
        case (rows, columns) if columns == width or (kind == "mfcc" and columns <= BANDS):
            return rows, columns
    return None


def likely_kind(tensor: Tensor) -> str:
    """What to suggest. The shape cannot settle it."""
    return next((kind for kind in KINDS if _frames(kind, tensor)), KINDS[0])


def _loudest(sound: Sound, length: int) -> Sound:
    """The part with the most energy, moved so that half of that lies on either side of its middle."""
    energy = np.square(sound, dtype=np.float64)
    total = np.concatenate([[0], energy.cumsum()])
    start = int((total[length:] - total[:-length]).argmax())
    middle = start + np.searchsorted(total[start:], (total[start] + total[start + length]) / 2)
    start = int(np.clip(middle - length // 2, 0, sound.size - length))
    return sound[start : start + length]


def mfcc(sound: Sound, hop: int, count: int) -> Sound:
    """As MLPerf Tiny's keyword spotter was trained, with the conventions of TensorFlow's `tf.signal`."""
    peak = sound.max() if sound.max() > 0 else 1
    frames = sliding_window_view(sound / peak, _WINDOW)[::hop]
    spectra = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW + 1)[:-1], 512))

    mels = np.log1p(np.fft.rfftfreq(512, 1 / RATE) / 700)
    edges, spacing = np.linspace(np.log1p(20 / 700), np.log1p(4000 / 700), BANDS + 2, retstep=True)
    triangles = (1 - np.abs(mels[:, np.newaxis] - edges[1:-1]) / spacing).clip(0)
    cosines = np.cos(np.pi / BANDS * np.outer(np.arange(BANDS) + 0.5, np.arange(count)))
    return np.asarray(np.log(spectra @ triangles + 1e-6) @ cosines * np.sqrt(2 / BANDS), np.float32)
