"""The emulator's own behaviour. Its arithmetic is compared with numpy and the RTL elsewhere."""

import numpy as np
import pytest

from litenpu.emulator import Emulator
from litenpu.emulator.core import Core, CoreFault
from litenpu.errors import DeviceError
from litenpu.formats.boards import BOARDS
from litenpu.formats.commands import COMPUTE, LOAD, NONZERO, Fault, Opcode, Region, Target
from litenpu.formats.image import HEADER
from tests.kit.evaluator import Evaluation
from tests.sw.schedule.networks import ULX3S, Sketch, compiled, random_inputs

GOOD_LOAD = LOAD.pack(opcode=Opcode.LOAD, target=Target.MAP, region=Region.INPUT, length=8, rows=1)
ONES = dict.fromkeys(NONZERO[Opcode.COMPUTE], 1) | {"opcode": Opcode.COMPUTE}


def network(seed):
    sketch = Sketch(seed)
    return sketch.network(sketch.convolution(sketch.input(3, 3, 8), 8))


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        (bytes(24), Fault.BAD_COMMAND),
        (COMPUTE.pack(**ONES)[:40], Fault.BAD_COMMAND),
        (COMPUTE.pack(**ONES | {"rows": 0}), Fault.BAD_COMMAND),
        (LOAD.pack(opcode=Opcode.LOAD, region=Region.INPUT, length=9, rows=1), Fault.READ_OUTSIDE_REGION),
    ],
)
def test_a_fault_names_its_command(command, fault):
    program = bytearray(GOOD_LOAD + command)
    with pytest.raises(CoreFault) as caught:
        Core(ULX3S.config).run({Region.IMAGE: program, Region.INPUT: bytearray(8)}, 0, len(program))
    assert (caught.value.fault, caught.value.index) == (fault, 1)


def test_models_that_take_turns_load_their_weights_again():
    emulator, networks = Emulator(ULX3S), [network(seed) for seed in range(2)]
    images = [compiled(each, ULX3S) for each in networks]
    handles = [emulator.load(image.device) for image in images]
    for turn, warm in ((0, False), (0, True), (1, False), (0, False)):
        inputs = random_inputs(images[turn])
        reply = emulator.run(handles[turn], images[turn].pack_inputs(inputs))
        assert (reply.warm, reply.cycles) == (warm, None)
        np.testing.assert_array_equal(
            images[turn].unpack_outputs(reply.output), Evaluation(networks[turn], inputs).outputs
        )


def test_an_image_for_another_core_is_refused():
    with pytest.raises(DeviceError, match="compiled for another core"):
        Emulator(BOARDS["ulx3s-25f"]).load(compiled(network(0), ULX3S).device)


def test_changed_weights_fail_the_crc():
    data, emulator = bytearray(compiled(network(0), ULX3S).device), Emulator(ULX3S)
    data[HEADER.size] ^= 1
    with pytest.raises(DeviceError, match="fails its CRC"):
        emulator.run(emulator.load(bytes(data)), bytes(72))
