"""The core as a design: any configuration can be built, and its Verilog can be read."""

import ast
import itertools
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from migen import Instance
from migen.fhdl.tools import list_targets
from msgspec.structs import astuple

from litenpu import cores
from litenpu.analysis.resources import resources
from litenpu.cores.datapath import Datapath
from litenpu.cores.hdl.primitives import ECP5
from litenpu.formats.boards import BOARDS
from litenpu.formats.commands import Compute, Load, Segment
from litenpu.formats.config import Config
from tests.cores.bench import Top
from tests.cores.kit import TINY, command


def largest(rows, cols):
    """The largest core that `Config` allows around this array."""
    sizes = dict(rows=rows, cols=cols)
    for name in vars(TINY).keys() - sizes.keys():
        for size in (1 << bits for bits in reversed(range(32))):
            try:
                sizes[name] = getattr(Config(**{"lanes": 1, **sizes, name: size}), name)
                break
            except ValueError:
                continue
    return Config(**sizes)


def test_the_commands_of_the_largest_cores_fit_their_bytes():
    for rows, cols in itertools.product((1, 2, 4, 8, 16, 32), (4, 8, 16, 32)):
        assert all(
            kind.layout(largest(rows, cols)).bits <= 8 * kind.SIZE for kind in (Load, Compute, Segment)
        )
    assert (largest(32, 32).map_bytes, largest(32, 32).weight_bytes) == (512 << 10, 2 << 20)


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_an_array_beyond_the_boards_brings_its_own_lanes_and_memories(board):
    expected = Config(rows=32, cols=32, lanes=8, weight_bytes=1 << 20, map_bytes=256 << 10)
    assert board.with_array(32, 32).config == expected
    assert board.with_array(board.config.rows, board.config.cols) == board


def test_migen_never_has_to_guess_a_name():
    """It reads the right one from `self.name = Signal()` alone."""
    for path in Path(cores.__file__).parent.glob("**/*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        ports = [
            n.value for n in nodes if isinstance(n, ast.Assign) and isinstance(n.targets[0], ast.Attribute)
        ]
        for node in nodes:
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "Signal":
                assert node in ports or "name=" in ast.unparse(node), f"{path.name}, line {node.lineno}"


def modules(module):
    yield module
    for _, child in module._submodules:
        yield from modules(child)


@pytest.mark.parametrize("port_bits", [16, 128])
def test_every_register_has_a_name_of_its_own_in_its_module(port_bits):
    ours = [
        each for each in modules(Top(TINY, port_bits).npu) if type(each).__module__.startswith("litenpu.")
    ]
    classes = {type(each).__name__.lower() for each in ours}
    count = 0
    for module in ours:
        registers = list_targets(list(module._fragment.sync.values()))
        paths = [tuple(name for name, _ in register.backtrace) for register in registers]
        assert len(set(paths)) == len(paths), sorted(path[-1] for path in paths if paths.count(path) > 1)
        assert not {path[-1] for path in paths} & classes
        count += len(paths)
    assert count > 500


def block_rams(memory):
    """An ECP5's has 16 kbit, or 18 in words of 9, 18 or 36 bits."""
    shapes = [(bits, 16384 // bits) for bits in (1, 2, 4)] + [(bits, 18432 // bits) for bits in (9, 18, 36)]
    return min(math.ceil(memory.width / bits) * math.ceil(memory.depth / words) for bits, words in shapes)


@pytest.mark.parametrize(
    "config",
    [
        Config(rows=1, cols=4, lanes=2, weight_bytes=1 << 16, map_bytes=1 << 19, pool_slots=4096),
        Config(rows=32, cols=2, lanes=1, weight_bytes=1 << 21, map_bytes=1024, constant_entries=2048),
    ],
    ids=lambda config: config.array,
)
def test_the_estimate_counts_the_blocks_of_a_core_that_it_was_not_fitted_to(config):
    def counted(config):
        specials = Datapath(config, command(config), ECP5).get_fragment().specials
        memories = [each for each in specials if ("ram_style", "block") in getattr(each, "attr", ())]
        return np.array(
            [sum(isinstance(each, Instance) for each in specials), sum(map(block_rams, memories))]
        )

    def estimated(config):
        return np.array(astuple(resources(replace(BOARDS["ulx3s"], config=config)))[:2])

    assert list(estimated(config) - estimated(TINY)) == list(counted(config) - counted(TINY))
