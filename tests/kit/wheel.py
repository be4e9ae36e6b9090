"""The package as users get it: built as a wheel, and installed away from the checkout."""

import os
import subprocess
import sys
import venv

from tests.kit import ROOT


def run(folder, *command, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=4 * 3600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def build_wheel(folder):
    run(ROOT, sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder)
    return next(folder.glob("*.whl"))


def install(folder, *requirements):
    """The `bin` of a new environment."""
    venv.create(folder / "env")
    run(folder, sys.executable, "-m", "pip", "--python", folder / "env/bin/python", "install", *requirements)
    return folder / "env/bin"
