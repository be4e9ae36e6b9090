"""Compiled programs on the RTL, behind a DRAM that stalls, with memories so small that layers are cut."""

from dataclasses import replace

import pytest

from litenpu.emulator import Emulator
from litenpu.formats.commands import Fault
from tests.cores.bench import Bench, build
from tests.cores.programs import SMALL
from tests.kit.random_graphs import random_stream
from tests.sw.planning.blocks import random_blocks
from tests.sw.planning.networks import ULX3S, assert_exact, random_chain, random_network
from tests.sw.planning.test_batches import random_batch
from tests.sw.planning.test_random import assert_matches_oracle, random_model, seeds
from tests.sw.planning.test_split_sums import long_sums

BOARD = replace(ULX3S, config=SMALL)


class RtlCore:
    """Stands where the emulator's core does, so that the emulator does only the firmware's part."""

    def __init__(self, seed):
        self.bench = Bench(build(SMALL, 16), latency=5 + 40 * (seed % 3), stalls=20 * (seed % 2), seed=seed)

    def run(self, regions, offset, size):
        outcome = self.bench.run(regions, offset, size, limit=200_000_000)
        assert outcome.fault is Fault.NONE
        self.data_crc = outcome.data_crc


def rtl_device(seed):
    device = Emulator(BOARD)
    device._core = RtlCore(seed)
    return device


@pytest.mark.parametrize("seed", seeds(60, 400))
def test_random_network(seed):
    assert_exact(random_network(seed), BOARD, rtl_device(seed))


@pytest.mark.parametrize("seed", seeds(10, 200))
def test_random_chain(seed):
    assert_exact(random_chain(seed), replace(BOARD, port_bytes_per_cycle=0.1), rtl_device(seed))


@pytest.mark.parametrize("seed", seeds(4, 200))
def test_random_blocks(seed):
    assert_matches_oracle(
        random_blocks(seed), replace(BOARD, port_bytes_per_cycle=0.1), rtl_device(seed), count=1
    )


@pytest.mark.parametrize("seed", seeds(60, 400))
def test_random_graph(seed):
    assert_matches_oracle(random_model(seed), BOARD, rtl_device(seed))


@pytest.mark.parametrize("seed", seeds(3, 100))
def test_random_steps(seed):
    assert_matches_oracle(random_stream(seed), BOARD, rtl_device(seed), count=5)


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_random_batch(seed):
    assert_matches_oracle(random_batch(seed), BOARD, rtl_device(seed), count=1)


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_random_long_sums(seed):
    assert_matches_oracle(long_sums(seed, SMALL), BOARD, rtl_device(seed), count=1)
