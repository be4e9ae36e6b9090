"""The cache of the simulator's builds, and the keys that name them."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import litenpu
from litenpu.errors import DeviceError
from litenpu.soc.sim import cache, design, keys


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


def write_whole(folder):
    (folder / "result").write_text("whole")


def use(name, build=write_whole):
    with cache.cached(name, build) as folder:
        return {path.name: path.read_text() for path in folder.iterdir()}


def entries(root):
    return {path.name for path in root.iterdir() if path.is_dir()}


def age(root, *names):
    """Make these the oldest entries, in this order."""
    for seconds, name in enumerate(names):
        os.utime(root / name, (seconds, seconds))


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), DeviceError)],
)
def test_a_broken_build_is_never_used(failure, seen):
    def fail(folder):
        (folder / "half").touch()
        raise failure

    with pytest.raises(seen):
        use("design", fail)
    assert use("design") == {"result": "whole"}


def test_two_commands_at_once_build_once():
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.2)  # for the others to arrive; if they are later, they find it built
        write_whole(folder)

    with ThreadPoolExecutor() as pool:
        assert [*pool.map(use, ["design"] * 3, [build] * 3)] == [{"result": "whole"}] * 3
    assert len(builds) == 1


def test_the_entry_that_has_gone_unused_longest_goes(root, monkeypatch):
    monkeypatch.setattr(cache, "KEPT_ENTRIES", 3)
    for name in "abc":
        use(name)
    age(root, *"abc")
    use("a")
    use("d")
    assert entries(root) == set("acd")


def test_an_entry_stays_while_it_is_being_built_or_used(root, monkeypatch):
    monkeypatch.setattr(cache, "KEPT_ENTRIES", 1)

    def crowd_out(folder):
        age(root, "old")
        use("new")
        write_whole(folder)

    with cache.cached("old", crowd_out) as folder:
        age(root, "old", "new")
        use("newer")
        assert entries(root) == {"old", "newer"}
        assert (folder / "result").read_text() == "whole"
    use("newer")
    assert entries(root) == {"newer"}


def test_the_key_covers_the_design_and_not_the_host():
    package = Path(litenpu.__file__).parent
    covered = {path.relative_to(package).as_posix() for path in keys.sources_of(design.__name__)}
    core = {path.relative_to(package).as_posix() for path in (package / "cores").rglob("[!_]*.py")}
    assert covered >= core | {"formats/commands.py", "soc/frame_buffer.py", "soc/sim/models.py"}
    assert {name.split("/")[0] for name in covered} == {"cores", "errors.py", "formats", "soc"}


def test_two_checkouts_of_a_library_have_different_keys(monkeypatch, tmp_path):
    (tmp_path / "checkout/software").mkdir(parents=True)
    (tmp_path / "checkout/__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    found = []
    for text in "call main", "call litex_startup_init", "call main":
        (tmp_path / "checkout/software/crt0.S").write_text(text)
        found.append(keys.library_key("checkout"))
    assert found[0] == found[2] != found[1]


def test_verilog_is_compiled_again_for_its_logic_and_not_for_its_date(tmp_path):
    found = []
    for date, logic in ("May", "a"), ("June", "a"), ("June", "b"):
        (tmp_path / "top.v").write_text(f"// Date: {date}\nwire {logic};\n")
        found.append(keys.verilog_key(tmp_path / "top.v"))
    assert found[0] == found[1] != found[2]
