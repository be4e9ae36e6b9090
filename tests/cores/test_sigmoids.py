"""The programs of int16 LOGISTIC and TANH count on a result that wraps, so the RTL runs them too."""

from dataclasses import replace

import pytest

from tests.cores.bench import Bench, build
from tests.cores.programs import FOUR_LANES
from tests.cores.test_layers import BOARD, assert_exact
from tests.sw.lowering.test_sigmoids import sigmoid


@pytest.mark.parametrize(("kind", "scale"), [("LOGISTIC", 2**-12), ("TANH", 2e-4), ("TANH", 2)])
def test_on_the_rtl(kind, scale):
    board, bench = replace(BOARD, config=FOUR_LANES), Bench(build(FOUR_LANES, 16), stalls=20)
    assert_exact(sigmoid(kind, (3, 300), scale), board, bench)
