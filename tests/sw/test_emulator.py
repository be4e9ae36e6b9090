"""The emulator's own behaviour. Its arithmetic is compared with numpy and the RTL elsewhere."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.emulator import Emulator
from litenpu.emulator.core import Core, CoreFault
from litenpu.errors import DeviceError
from litenpu.formats.boards import BOARDS
from litenpu.formats.commands import Compute, Fault, Load, Region, Target
from litenpu.formats.program import read_steps
from tests.cores.programs import SMALL, random_program
from tests.kit.evaluator import Evaluation
from tests.sw.planning.networks import ULX3S, Sketch, compiled, random_inputs

CONFIG = ULX3S.config
GOOD_LOAD = Load(target=Target.MAP, region=Region.INPUT, length=8).pack(CONFIG)


def network(seed):
    sketch = Sketch(seed)
    return sketch.network(sketch.convolution(sketch.input(3, 3, 8), 8))


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        (bytes(24), Fault.BAD_COMMAND),
        (Compute().pack(CONFIG)[:40], Fault.BAD_COMMAND),
        (Compute(rows=0).pack(CONFIG), Fault.BAD_COMMAND),
        (Load(region=Region.INPUT, length=9).pack(CONFIG), Fault.READ_OUTSIDE_REGION),
    ],
)
def test_a_fault_names_its_command(command, fault):
    program = bytearray(GOOD_LOAD + command)
    with pytest.raises(CoreFault) as caught:
        Core(ULX3S.config).run({Region.IMAGE: program, Region.INPUT: bytearray(8)}, 0, len(program))
    assert (caught.value.fault, caught.value.index) == (fault, 1)


@pytest.mark.parametrize("seed", range(24))
def test_any_bytes_in_the_segment_memory_run_and_stay_within_the_output(seed):
    program = random_program(SMALL, seed)
    command = replace(program.commands.pop(), to_dram=True, address=0, segment=SMALL.segment_entries - 1)
    garbage = np.random.default_rng(seed).bytes(1024)
    program.fill(Target.SEGMENTS, garbage if seed % 4 else bytes(len(garbage)))
    program.commands.append(command)
    regions, *place = program.finish(output=4096)
    regions[Region.OUTPUT][:] = background = garbage * 4
    Core(SMALL).run(regions, *place)
    end = command.rows // command.pool_height * command.out_row_step
    assert regions[Region.OUTPUT][:end] != background[:end]
    assert regions[Region.OUTPUT][end:] == background[end:]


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
    setup = read_steps(data)[0]
    data[Load.unpack(ULX3S.config, data, setup.offset).address] ^= 1
    with pytest.raises(DeviceError, match="fails its CRC"):
        emulator.run(emulator.load(bytes(data)), bytes(72))
