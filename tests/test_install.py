"""The installed package works away from the checkout."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile

import pytest

from tests.sw.cli.kit import DIGIT_CLASSES, ROOT


def run(folder, *command, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=4 * 3600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(folder, *requirements):
    """The `bin` of a new environment."""
    venv.create(folder / "env")
    run(folder, sys.executable, "-m", "pip", "--python", folder / "env/bin/python", "install", *requirements)
    return folder / "env/bin"


def assert_demo(folder, scripts, **variables):
    shown = re.findall(
        r"class (\d).*\n.* [\d,]+ cycles", run(folder, scripts / "litenpu", "demo", **variables)
    )
    assert list(map(int, shown)) == DIGIT_CLASSES


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(ROOT, sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_source(wheel):
    files = [
        f"litenpu/{path.relative_to(base)}"
        for base, top in ((ROOT, "cores"), (ROOT, "soc"), (ROOT, "firmware"), (ROOT / "sw/litenpu", "."))
        for path in (base / top).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    ]
    assert "litenpu/py.typed" in files
    assert set(files) <= set(zipfile.ZipFile(wheel).namelist())


def test_the_demo_runs_from_the_wheel(wheel, tmp_path):
    """To be quick, the new environment borrows this one's other packages."""
    scripts = install(tmp_path, "--no-deps", "--no-index", wheel)
    [packages] = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(tmp_path, scripts / "python", "-c", "import litenpu; print(litenpu.__file__)").startswith(
        str(packages)
    )
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert run(tmp_path, scripts / "litenpu", "--version") == f"litenpu {version}\n"
    assert_demo(tmp_path, scripts, PATH=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))


@pytest.mark.full
def test_the_demo_runs_from_a_git_url_without_extras(tmp_path):
    scripts = install(tmp_path, f"git+{ROOT.as_uri()}")
    assert_demo(tmp_path, scripts, XDG_CACHE_HOME=str(tmp_path / "cache"))


@pytest.mark.full
def test_a_bitstream_builds_from_the_wheel(wheel, tmp_path):
    scripts = install(tmp_path, "--constraint", ROOT / "constraints.txt", f"{wheel}[fpga]")
    report = json.loads(run(tmp_path, scripts / "litenpu", "build", "--board", "ulx3s-25f", "--json"))
    assert report["fmax_mhz"] >= report["clock_mhz"]
    assert report["resources"]["dsps"] > 0
    assert os.path.getsize(report["bitstream"]) > 100_000
