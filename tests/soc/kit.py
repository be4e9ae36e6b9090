"""Small SoCs that build fast, small models with TFLite Micro's answers, and ways to break a link."""

import csv
import socket
import threading
import time
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from litenpu.compiler import compile_graph
from litenpu.formats.boards import BOARDS
from litenpu.formats.config import Config
from litenpu.formats.image import CRC_START, HEADER, STEP, StepKind
from litenpu.link.server import ServerBus
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.patience import PATIENCE_SECONDS

LOOPBACK = "127.0.0.1"

SMALL = Config(rows=4, cols=2, lanes=1, weight_bytes=4096, map_bytes=4096, constant_entries=64, pool_slots=64)


def small_board(name="ulx3s"):
    return replace(BOARDS[name], config=SMALL)


@dataclass(frozen=True)
class Case:
    """A model, compiled, with inputs and TFLite Micro's outputs for them."""

    oracle: Oracle
    image: object
    samples: list
    expected: list

    def inputs(self, index=0):
        return self.image.pack_inputs(self.samples[index % len(self.samples)])

    def check(self, device, handle, index=0, **options):
        """Run one sample, compare its outputs, and return the reply."""
        return self.compare(device.run(handle, self.inputs(index), **options), index)

    def check_many(self, device, handle, count):
        replies = device.run_many(handle, [self.inputs(index) for index in range(count)])
        return [self.compare(reply, index) for index, reply in zip(range(count), replies, strict=True)]

    def compare(self, reply, index):
        outputs = self.image.unpack_outputs(reply.output)
        for actual, wanted in zip(outputs, self.expected[index % len(self.samples)], strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
        return reply


@cache
def classifier(seed=0, board=None):
    """A convolution, a pool, a dense layer and a softmax. Seeds change the weights, not the sizes."""
    g = GraphBuilder(seed)
    logits = g.dense(g.max_pool(g.conv(g.input(1, 7, 7, 3), 4, kernel=3), 2), 6)
    oracle = Oracle(g.graph(g.softmax(logits, beta=0.3), logits))
    samples = sample_inputs(oracle.graph, seed, count=5)
    image = compile_graph(oracle.graph, board or small_board())
    return Case(oracle, image, samples, [oracle.run(arrays) for arrays in samples])


def version_1_device_part():
    data = (Path(__file__).parents[1] / "sw/version1.lnpu").read_bytes()
    return data[: HEADER.unpack(data).size]


def steps_of(image):
    header = HEADER.unpack(image)
    return [STEP.unpack(image, header.steps + i * STEP.size) for i in range(header.step_count)]


def resealed(image):
    """The image with a right CRC in its header."""
    fields = vars(HEADER.unpack(image)) | {"crc": zlib.crc32(image[CRC_START:])}
    return HEADER.pack(**fields) + bytes(image[HEADER.size :])


def with_program(image, program):
    """The image with another program for its first CORE step, and that step's index."""
    index, step = next((i, step) for i, step in enumerate(steps_of(image)) if step.kind == StepKind.CORE)
    changed = bytearray(image)
    changed[step.offset : step.offset + len(program)] = program
    place = HEADER.unpack(image).steps + index * STEP.size
    fields = vars(step) | {"size": len(program), "command_crc": zlib.crc32(program), "data_crc": 0}
    changed[place : place + STEP.size] = STEP.pack(**fields)
    return resealed(changed), index


def open_bus(simulator):
    return closing(ServerBus(LOOPBACK, simulator.port, PATIENCE_SECONDS))


def address_of(simulator, register):
    with simulator.csr_csv.open() as table:
        return next(int(row[2], 0) for row in csv.reader(table) if row[:2] == ["csr_register", register])


def write_register(simulator, register, value):
    """As another user of the board would. It has arrived on return."""
    with open_bus(simulator) as bus:
        bus.write(address_of(simulator, register), value.to_bytes(4, "little"))
        bus.read(address_of(simulator, "ctrl_scratch"), 4)


class Proxy:
    """Forwards connections to a loopback port, counts bytes "up" to it and "down" from it, and harms one."""

    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port = self._listener.getsockname()[1]
        self.passed = {"up": 0, "down": 0}
        self.pending = None
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def harm(self, direction, after, action):
        """Replace the byte that comes `after` so many more by `action(byte)`."""
        self.pending = (direction, self.passed[direction] + after, action)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._join, args=(near,), daemon=True).start()

    def _join(self, near):
        with near, suppress(OSError), socket.create_connection((LOOPBACK, self._target)) as far:
            down = threading.Thread(target=self._pump, args=(far, near, "down"), daemon=True)
            down.start()
            self._pump(near, far, "up")
            down.join()

    def _pump(self, source, sink, direction):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(4096):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
                start = self.passed[direction]
                self.passed[direction] += len(data)
                pending = self.pending
                if pending and pending[0] == direction and pending[1] < start + len(data):
                    self.pending, at = None, pending[1] - start
                    sink.sendall(data[:at])
                    data = pending[2](data[at : at + 1]) + data[at + 1 :]
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def drop(byte):
    return b""


def flip(bit):
    return lambda byte: bytes([byte[0] ^ 1 << bit])


def after_calling(function):
    """The byte passes unharmed, once `function` has returned."""

    def action(byte):
        function()
        return byte

    return action


class Clock:
    """Stands for the `time` module. Only sleeping moves it."""

    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def delay(seconds):
    return after_calling(lambda: time.sleep(seconds))
