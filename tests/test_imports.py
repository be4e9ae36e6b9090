"""Released names stay where they are, and imports run one way."""

import ast
import pkgutil
from pathlib import Path

import pytest

import litenpu

PACKAGE = Path(litenpu.__file__).parent

RELEASED = {
    "litenpu": "NPU DeviceError InputError LiteNPUError Model Result TensorInfo connect",
    "litenpu.analysis": "svg",
    "litenpu.cli": "main",
    "litenpu.cli.demo": "DIGITS MODEL",
    "litenpu.compiler": "reference",
    "litenpu.compiler.lowering": "reference",
    "litenpu.files": "write_atomically",
    "litenpu.formats.boards": "BOARDS",
    "litenpu.graph": "Graph",
    "litenpu.image": "Image",
    "litenpu.models": "prepare_model",
    "litenpu.soc": "Config add_firmware add_npu reference write_headers",
    "litenpu.soc.sim": "Simulator",
    "litenpu.soc.system": "SerialPHY add_etherbone",
}

STOREYS = (
    "errors formats",
    "cores emulator files graph selftest",
    "image link",
    "compiler inputs soc",
    "quantiser",
    "importers",
    "models",
    "client",
    "analysis",
    "cli",
)
"""From the bottom up. A part imports only from the storeys below its own."""

ONLY = {
    "cores": {"formats"},
    "soc": {"cores", "errors", "files", "formats", "link"},
}


def imports(path):
    """The dotted names that a file imports, also within functions."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports_of_part(part):
    folder = PACKAGE / part
    paths = folder.rglob("*.py") if folder.is_dir() else [folder.with_suffix(".py")]
    return {name for path in paths for name in imports(path)}


STOREY = {part: storey for storey, parts in enumerate(STOREYS) for part in parts.split()}
USES = {
    part: {name.split(".")[1] for name in imports_of_part(part) if name.startswith("litenpu.")} - {part}
    for part in STOREY
}


@pytest.mark.parametrize("module", RELEASED)
def test_released_names(module):
    names = RELEASED[module].split()
    found = {}
    exec(f"from {module} import {', '.join(names)}", found)
    assert found.keys() >= set(names)


def test_every_part_has_a_storey():
    assert {module.name for module in pkgutil.iter_modules([PACKAGE])} - {"__main__"} == set(STOREY)


@pytest.mark.parametrize("part", STOREY)
def test_imports_run_downwards(part):
    assert {other for other in USES[part] if STOREY[other] >= STOREY[part]} == set()
    assert USES[part] <= ONLY.get(part, USES[part])


def test_only_the_soc_holds_a_migen_design():
    assert {part for part in STOREY if "cores" in USES[part]} == {"soc"}
    assert {part for part in STOREY if "soc" in USES[part]} == {"cli", "client"}
    designers = {part for part in STOREY if any(name.startswith("migen") for name in imports_of_part(part))}
    assert designers == {"cores", "soc"}
