"""Recordings as users save them, and their features."""

import sys
import wave

import numpy as np
import pytest
import soundfile
from pymicro_features import MicroFrontend

from litenpu import InputError
from litenpu.graph import Tensor
from litenpu.inputs.features import Features
from litenpu.inputs.pictures import Pixels
from litenpu.inputs.reader import Reader
from tests.kit.shared import shared_path


def tones(rate=16000, seconds=1):
    time = np.arange(round(rate * seconds)) / rate
    return (0.4 * np.sin(2 * np.pi * 440 * time) + 0.2 * np.sin(2 * np.pi * 1900 * time)) * np.hanning(
        len(time)
    )


def noisy(seconds=1):
    """As int16."""
    sound = tones(seconds=seconds)
    return np.rint(32768 * sound + np.random.default_rng(0).normal(0, 300, len(sound))).astype(np.int16)


def write(path, samples, rate=16000, **options):
    soundfile.write(path, samples, rate, **options)
    return path


def reader(kind, *shape, step=None, has_state=False):
    features = Features.of(kind, step)
    return Reader([Tensor("x", shape, np.dtype("float32"))], Pixels(), features, has_state=has_state)


def samples_in(path):
    return reader("raw", 1, 16000).read(path)[0][0]


@pytest.mark.parametrize(
    ("name", "rate", "channels", "options", "error"),
    [
        ("a.wav", 16000, 1, {"subtype": "PCM_16"}, 1e-4),
        ("a.WAV", 44100, 2, {"subtype": "PCM_16"}, 1e-3),
        ("a.wav", 48000, 6, {"subtype": "PCM_24", "format": "WAVEX"}, 1e-3),
        ("a.wav", 22050, 1, {"subtype": "PCM_32", "endian": "BIG"}, 1e-3),
        ("a.wav", 96000, 2, {"subtype": "FLOAT", "format": "RF64"}, 1e-3),
        ("no suffix", 11025, 1, {"subtype": "DOUBLE", "format": "WAV"}, 1e-3),
        ("a.wav", 8000, 1, {"subtype": "PCM_U8"}, 0.02),
        ("a.wav", 8000, 1, {"subtype": "ULAW"}, 0.03),
        ("a.flac", 44100, 2, {}, 1e-3),
        ("a.ogg", 44100, 1, {}, 0.05),
        ("a.mp3", 44100, 1, {}, 0.05),
    ],
)
def test_every_form_gives_the_same_sound(tmp_path, name, rate, channels, options, error):
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else [1]
    path = write(tmp_path / name, np.outer(tones(rate), gains), rate, **options)
    np.testing.assert_allclose(samples_in(path), tones(), atol=error)


def test_a_header_that_was_written_to_a_pipe(tmp_path):
    data = bytearray(write(tmp_path / "a.wav", tones()).read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(data)
    np.testing.assert_allclose(samples_in(tmp_path / "a.wav"), tones(), atol=1e-4)


def test_a_clip_is_padded_or_cut_to_its_loudest_part(tmp_path):
    short = samples_in(write(tmp_path / "a.wav", tones(seconds=0.5)))
    np.testing.assert_allclose(short, np.pad(tones(seconds=0.5), (0, 8000)), atol=1e-4)
    long = samples_in(write(tmp_path / "a.wav", np.pad(tones(seconds=0.5), (40000, 9000))))
    assert np.sum(long**2) == pytest.approx(np.sum(short**2))
    assert np.average(np.arange(16000), weights=long**2) == pytest.approx(8000, abs=50)


def pymicro_rows(samples):
    frontend, data, rows = MicroFrontend(), samples.tobytes(), []
    for start in range(0, len(data) - 319, 320):
        rows += filter(None, [frontend.process_samples(data[start : start + 320]).features])
    return np.array(rows, np.float32)


def test_micro_features_equal_pymicro_features(tmp_path):
    reading = reader("micro", 1, 3, 40, has_state=True).open(write(tmp_path / "a.wav", noisy()))
    expected = pymicro_rows(noisy())
    assert len(expected) == 98 and expected.max() > 20
    np.testing.assert_array_equal(np.reshape(reading.steps, (96, 40)), expected[:96])
    np.testing.assert_allclose(reading.seconds, 0.05 + 0.03 * np.arange(32))


def test_a_clips_frames_are_20_ms_apart_unless_told(tmp_path):
    path, expected = write(tmp_path / "a.wav", noisy()), pymicro_rows(noisy())
    np.testing.assert_array_equal(reader("micro", 1, 98, 40, step=10).read(path)[0][0], expected)
    rows = reader("micro", 1, 1960).read(path)[0].reshape(49, 40)
    np.testing.assert_array_equal(rows[0], expected[0])
    # Each frame moves the estimate of the noise, so every other one of 10 ms is only near.
    assert np.corrcoef(rows.ravel(), expected[::2].ravel())[0, 1] > 0.9


@pytest.mark.parametrize("name", ["okay_nabu", "good_morning_everyone"])
def test_micro_features_of_real_recordings(name):
    steps = reader("micro", 1, 3, 40, has_state=True).open(shared_path(f"audio/{name}.wav")).steps
    expected = np.load(shared_path(f"audio/{name}.npy"))
    np.testing.assert_allclose((np.concatenate(steps) * 255 / 26 - 128).clip(max=127), expected, atol=0.501)


def mlperf_mfcc(sound):
    """As tf.signal defines stft, linear_to_mel_weight_matrix and mfccs_from_log_mel_spectrograms."""
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(480) / 480)
    frames = [sound[start : start + 480] / sound.max() * window for start in range(0, 15521, 320)]
    spectra = np.abs(np.fft.fft(frames, 512))[:, :257]
    low, high, *mels = 1127 * np.log(1 + np.array([20, 4000, *np.linspace(0, 8000, 257)]) / 700)
    edges = np.linspace(low, high, 42)
    weights = np.column_stack([np.interp(mels, edges[n : n + 3], [0, 1, 0]) for n in range(40)])
    logs = np.log(spectra @ weights + 1e-6)
    dct = np.fft.fft(np.hstack([logs, logs[:, ::-1]]))[:, :10] * np.exp(-1j * np.pi * np.arange(10) / 80)
    return dct.real / np.sqrt(80)


@pytest.mark.parametrize("seconds", [1, 0.7])
def test_mfcc(tmp_path, seconds):
    samples = noisy(seconds)
    [found] = reader("mfcc", 1, 49, 10, 1).read(write(tmp_path / "a.wav", samples))
    np.testing.assert_allclose(
        found[0, ..., 0], mlperf_mfcc(np.pad(samples, (0, 16000 - len(samples)))), atol=1e-3
    )


@pytest.mark.parametrize("kind", ["micro", "mfcc"])
def test_silence_gives_numbers(tmp_path, kind):
    assert np.isfinite(reader(kind, 1, 49, 40).read(write(tmp_path / "a.wav", np.zeros(5)))).all()


def slow(path):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 1, 0, "NONE", ""))
        file.writeframes(bytes(8000))


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda path: path.write_bytes(b"RIFF\0\0\0\0WAVEfmt "), "not a whole recording"),
        (lambda path: path.write_text("<html>"), "not a whole recording"),
        (lambda path: write(path, np.zeros(0)), "empty"),
        (lambda path: write(path, tones() * 32768, subtype="FLOAT"), "full scale is 1"),
        (lambda path: write(path, tones() * np.nan, subtype="FLOAT"), "reach nan"),
        (slow, "limit of 60 minutes"),
    ],
)
def test_bad_files(tmp_path, make, fault):
    make(tmp_path / "a.wav")
    with pytest.raises(InputError, match=rf"a\.wav.*{fault}"):
        samples_in(tmp_path / "a.wav")


@pytest.mark.parametrize(
    ("samples", "rate", "fault"),
    [
        (np.zeros((2, 900)), 16000, "a row of channels"),
        (np.zeros(9), 0, "rate of 0"),
        (np.arange(9), 8000, "int64"),
    ],
)
def test_bad_arrays(samples, rate, fault):
    with pytest.raises(InputError, match=fault):
        reader("raw", 1, 16000).open_sound(samples, rate)


@pytest.mark.parametrize(
    ("kind", "shape", "step", "fault"),
    [
        (None, (1, 49, 10, 1), None, "pass --features.* may be mfcc"),
        (None, (1, 3, 40), None, "pass --features.* may be micro"),
        ("micro", (1, 49, 10, 1), None, "holds no micro features"),
        ("mfcc", (1, 32, 32, 3), None, "holds no mfcc features"),
        ("mel", (1, 3, 40), None, "choose one of micro, mfcc, raw"),
        ("micro", (1, 3, 40), 0, "1 to 30 ms"),
        (None, (1, 3, 40), 10, "is for micro and mfcc"),
    ],
)
def test_wrong_features(tmp_path, kind, shape, step, fault):
    with pytest.raises(InputError, match=fault):
        reader(kind, *shape, step=step).open(write(tmp_path / "a.wav", tones()))


@pytest.mark.parametrize("module", ["soundfile", "soxr", "micro_features_cpp"])
def test_a_missing_library_is_named_with_its_remedy(tmp_path, monkeypatch, module):
    path = write(tmp_path / "a.wav", tones(8000), 8000)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"{module}; run `pip install"):
        reader("micro", 1, 49, 40).open(path)
