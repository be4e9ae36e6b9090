"""Released names stay where they are, and imports run one way."""

import ast
import functools
import pkgutil
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import litenpu

PACKAGE = Path(litenpu.__file__).parent

RELEASED = {
    "litenpu": "NPU Answer Box Camera DeviceError InputError LiteNPUError Model Result TensorInfo connect",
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
    "answers quantiser",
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


@functools.cache
def imports(path):
    """The dotted names that a file imports, also within functions."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return names + [f"{n.module}.{a.name}" for n in nodes if isinstance(n, ast.ImportFrom) for a in n.names]


def files_of_part(part):
    folder = PACKAGE / part
    return folder.rglob("*.py") if folder.is_dir() else [folder.with_suffix(".py")]


def imports_of_part(part):
    return {name for path in files_of_part(part) for name in imports(path)}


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


def test_no_modules_import_each_other():
    """Importing a module runs the `__init__` of each package around it, too."""
    paths = {}
    for path in (path for part in STOREY for path in files_of_part(part)):
        paths[("litenpu", *path.relative_to(PACKAGE).with_suffix("").parts)] = path
    paths = {name[:-1] if name[-1] == "__init__" else name: path for name, path in paths.items()}

    def needs(module):
        for name in (tuple(name.split(".")) for name in imports(paths[module])):
            found = [name[:end] for end in range(1, len(name) + 1) if name[:end] in paths]
            around = (each for each in found if each != module[: len(each)])
            yield from (*around, *found[-1:])

    order = list(TopologicalSorter({module: set(needs(module)) for module in paths}).static_order())
    assert order.index(("litenpu", "soc", "generate")) < order.index(("litenpu", "soc", "sim"))
