"""The installed package works away from the checkout."""

import os
import re
import sysconfig
import tomllib
import zipfile

import pytest

from tests.kit import ROOT
from tests.kit.wheel import build_wheel, install, run
from tests.sw.cli.kit import DIGIT_CLASSES


def assert_demo(folder, scripts, **variables):
    shown = re.findall(
        r"class (\d).*\n.* [\d,]+ cycles", run(folder, scripts / "litenpu", "demo", **variables)
    )
    assert list(map(int, shown)) == DIGIT_CLASSES


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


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
