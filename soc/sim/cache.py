"""Keeps builds between commands, and forgets those that have gone unused longest.

An entry is a folder that holds `built`, or a `draft` of it, and two locks: one for its builder, and one that
all its users share. Entries come and go only under the lock of the whole cache.
"""

import fcntl
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from litenpu.errors import DeviceError

KEPT_ENTRIES = 150
"""A simulator takes three: its design, its harness and its ROM."""

LOCK_SECONDS = 1800


@contextmanager
def cached(name: str, build: Callable[[Path], None]) -> Iterator[Path]:
    """The folder that `build` filled, now or earlier. It is whole, and stays until the block ends."""
    root = user_cache_path("litenpu")
    entry = root / name
    with ExitStack() as stack:
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / "cache.lock", timeout=LOCK_SECONDS):
                entry.mkdir(exist_ok=True)
                entry.touch()
                fcntl.flock(stack.enter_context((entry / "users.lock").open("a+")), fcntl.LOCK_SH)
                _prune(root)
            with FileLock(entry / "builder.lock", timeout=LOCK_SECONDS):
                if not (entry / "built").is_dir():
                    _build(entry, build)
        except Timeout:
            raise DeviceError(f"Another command has been building {entry} for too long: stop it.") from None
        except OSError as error:
            remedy = "make room there, or set XDG_CACHE_HOME to another folder"
            raise DeviceError(f"Cannot build the simulator in {root} ({error.strerror}): {remedy}.") from None
        yield entry / "built"


def _build(entry: Path, build: Callable[[Path], None]) -> None:
    draft = entry / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    build(draft)
    draft.rename(entry / "built")


def _prune(root: Path) -> None:
    entries = sorted(filter(Path.is_dir, root.iterdir()), key=lambda entry: entry.stat().st_mtime_ns)
    for entry in entries[:-KEPT_ENTRIES]:
        with suppress(OSError), (entry / "users.lock").open("a+") as users:
            fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with suppress(FileNotFoundError):
                (entry / "built").rename(entry / "draft")  # so that no half of it is ever used
            shutil.rmtree(entry)
