"""Files and processes for the tests of the command line."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from litenpu.cli.demo import DIGITS
from tests.kit import ROOT
from tests.kit.patience import PATIENCE_SECONDS
from tests.kit.writer import write_tflite

FLOAT_LENET = ROOT / "examples" / "lenet5" / "modern_float.onnx"
DIGIT_CLASSES = [2, 0, 7, 4, 9]


def digits():
    """The demo's digits: uint8, (5, 32, 32)."""
    return np.load(DIGITS)


def save(path, array):
    np.save(path, array)
    return path


def save_model(path, graph):
    path.write_bytes(write_tflite(graph))
    return path


def save_samples(folder, samples):
    """One .npz for each list of inputs."""
    paths = [folder / f"sample{number}.npz" for number in range(len(samples))]
    for path, arrays in zip(paths, samples, strict=True):
        np.savez(path, *arrays)
    return paths


@contextmanager
def started(*arguments, **options):
    """`litenpu` as a process of its own."""
    command = [sys.executable, "-m", "litenpu", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def children(process):
    return [
        int(word) for word in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    ]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def with_tools(**variables):
    """An environment in which this Python's commands come first."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | variables
