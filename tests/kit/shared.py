"""Finds the real models and data of docs/testing.md: in `LITENPU_SHARED`, or `shared` beside the checkout."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("LITENPU_SHARED") or Path(__file__).resolve().parents[3] / "shared")


def shared_path(pattern):
    """The one path in that folder that matches. Without it the test is skipped, or fails under CI."""
    found = list(SHARED.glob(pattern))
    if not found:
        message = f"{SHARED} has no {pattern}; see docs/testing.md"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)
    (path,) = found
    return path


def shared_model(name):
    """The path of the model called `name`, such as "kws_ref_model.tflite"."""
    return shared_path(f"models/*/{name}")
