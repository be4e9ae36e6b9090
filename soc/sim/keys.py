"""Names a build by a hash of all that goes into it."""

import ast
import hashlib
import re
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

import litenpu
from litenpu.errors import InputError

_ROOT = Path(litenpu.__file__).parents[1]


def key(settings: str, sources: Iterable[Path]) -> str:
    digest = hashlib.sha256(settings.encode())
    for path in sources:
        try:
            digest.update(hashlib.sha256(path.name.encode() + path.read_bytes()).digest())
        except OSError as error:
            raise InputError(f"Cannot read {path} ({error.strerror}): check the name.") from None
    return digest.hexdigest()[:16]


def library_key(name: str) -> str:
    """By its sources, because checkouts of LiteX keep one version number for months."""
    spec = find_spec(name)
    assert spec is not None and spec.origin is not None
    files = Path(spec.origin).parent.rglob("*")
    return key(name, sorted(path for path in files if path.suffix in (".py", ".c", ".h", ".S", ".v")))


def verilog_key(path: Path) -> str:
    """Without the lines of comment, in which LiteX writes the date."""
    return key(re.sub(r"(?m)^//.*", "", path.read_text()), [])


def sources_of(module: str) -> list[Path]:
    """The file of one of our modules, and those of all of ours that it imports, directly or not."""
    found = [_file_of(module)]
    for path in found:
        found += sorted(set(map(_file_of, _our_imports(path))) - set(found))
    return found


def _our_imports(path: Path) -> Iterator[str]:
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and f"{node.module}.".startswith("litenpu."):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _file_of(name: str) -> Path:
    """The file of a module, or of the module that a name is taken from."""
    stem = _ROOT.joinpath(*name.split("."))
    candidates = (path for base in (stem, stem.parent) for path in (base / "__init__.py", Path(f"{base}.py")))
    return next(path for path in candidates if path.is_file())
