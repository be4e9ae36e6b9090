import pytest

from litenpu.cores.hdl.queue import Queue
from tests.cores.kit import Stage, idle


@pytest.mark.parametrize("stalls", [0, 0.5])
def test_items_keep_their_order_through_a_queue_that_fills_and_empties(stalls):
    stage = Stage(Queue("items", [("number", 8)], 4), stalls=stalls)
    items = stage.receive(stage.dut.source)
    stage.run(stage.send(stage.dut.sink, [{"number": n} for n in range(200)]), stage.wait_for(items, 200))
    assert [item["number"] for item in items] == list(range(200))


def test_a_queue_takes_exactly_its_depth():
    stage = Stage(Queue("items", [("number", 8)], 4), stalls=0)

    def drive():
        yield from stage.send(stage.dut.sink, [{"number": n} for n in range(4)])
        yield
        assert not (yield stage.dut.sink.ready)
        yield from idle(3)
        assert not (yield stage.dut.sink.ready)

    stage.run(drive(), limit=20)
