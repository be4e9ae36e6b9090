"""Finds the folder of real models and data: `LITENPU_SHARED`, or `shared` beside the checkout."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("LITENPU_SHARED") or Path(__file__).resolve().parents[3] / "shared")


def shared_path(relative=""):
    """A path in that folder. Without the folder the test is skipped, or fails under CI."""
    if not (SHARED / "models").is_dir():
        message = f"there are no shared models in {SHARED}; set LITENPU_SHARED"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(message)
    return SHARED / relative


def shared_model(name):
    """The path of the model called `name`, such as "kws_ref_model.tflite"."""
    (path,) = shared_path("models").glob(f"*/{name}")
    return path
