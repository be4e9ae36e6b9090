"""The ECPIX-5's Etherbone on a busy network, and through a reset. Frames follow in the smallest gap."""

import random
import struct

import pytest
from litex_boards.platforms import lambdaconcept_ecpix5
from migen import ClockDomain, Module, run_simulation

from litenpu.soc import ethernet
from litenpu.soc.sim import Options, Simulator
from tests.soc.kit import address_of, small_board
from tests.soc.wire import (
    ANSWER,
    ARP,
    BOARD,
    EVERYONE,
    HOST,
    ICMP,
    PREAMBLE,
    QUESTION,
    Cable,
    Station,
    arp_frame,
    arp_packet,
    frame,
    ip_frame,
    sealed,
    station,
    udp_frame,
)

ETHERBONE = bytes.fromhex("4e6f104400000000")
SCRATCH_AFTER_RESET = 0x12345678
OTHER, THIRD = station(2), station(3)


def writing(address, *words):
    return ETHERBONE + struct.pack(f">4B{1 + len(words)}I", 0, 0xF, len(words), 0, address, *words)


def reading(address, tag):
    return ETHERBONE + struct.pack(">4B2I", 0, 0xF, 0, 1, tag, address)


class Network(Cable):
    def __init__(self, simulator):
        super().__init__(simulator)
        self.scratch, self.reset = address_of(simulator, "ctrl_scratch"), address_of(simulator, "ctrl_reset")
        self.tag = 0

    def read(self, before=(), after=(), replies=0, sender=HOST):
        """The scratch register, read between other frames, and so many `replies` to those."""
        self.tag += 1
        self.send(*before, udp_frame(reading(self.scratch, self.tag), sender), *after)
        bodies = [self.receive() for _ in range(replies + 1)]
        (answer,) = [body for body in bodies if body[42:44] == ETHERBONE[:2]]
        bodies.remove(answer)
        tag, value = struct.unpack(">2I", answer[54:])
        assert (answer[:6], answer[30:34], tag) == (*sender, self.tag)
        return value, bodies

    def store(self, value, **addresses):
        return udp_frame(writing(self.scratch, value), **addresses)


@pytest.fixture(scope="module")
def network():
    with Simulator(small_board("ecpix5"), options=Options(serial_phy=True, ethernet=True)) as simulator:
        yield Network(simulator)


def arp_answer_to(asker):
    return asker.mac + BOARD.mac + ARP + arp_packet(ANSWER, BOARD, asker)


ARP_FRAMES = {
    "a question": (arp_frame(QUESTION, to=EVERYONE), [HOST]),
    "another's question": (arp_frame(QUESTION, OTHER), [OTHER]),
    "a question to another": (arp_frame(QUESTION, OTHER, THIRD, EVERYONE), []),
    "an announcement": (arp_frame(QUESTION, OTHER, OTHER, EVERYONE), []),
    "an unasked answer": (arp_frame(ANSWER, OTHER), []),
}


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize("kind", ARP_FRAMES)
def test_an_arp_frame_beside_a_read(network, kind, side):
    beside, askers = ARP_FRAMES[kind]
    # The board knows the second reader's address from the first read, and has to ask for the third's.
    for reader in HOST, HOST, THIRD:
        network.send(network.store(stored := network.tag))
        value, replies = network.read(**{side: [beside]}, replies=len(askers), sender=reader)
        assert value == stored
        assert [reply[:42] for reply in replies] == [arp_answer_to(asker) for asker in askers]


def test_arp_questions_in_a_row_each_get_their_own_answer(network):
    askers = [station(number) for number in range(4, 8)]
    _, replies = network.read(after=[arp_frame(QUESTION, asker) for asker in askers], replies=len(askers))
    assert [reply[:42] for reply in replies] == [arp_answer_to(asker) for asker in askers]


def test_two_hosts_each_get_their_own_answers(network):
    network.send(network.store(7))
    assert [network.read(sender=host)[0] for host in (HOST, OTHER, OTHER, HOST, HOST, OTHER)] == [7] * 6


def damaged(good):
    return good[:-5] + bytes([good[-5] ^ 1]) + good[-4:]


NOT_FOR_THE_BOARD = {
    "to another board": lambda store: store(to=OTHER),
    "to another MAC address": lambda store: store(to=Station(OTHER.mac, BOARD.ip)),
    "to another IP address": lambda store: store(to=Station(BOARD.mac, OTHER.ip)),
    "to everyone": lambda store: store(to=EVERYONE),
    "to another port": lambda store: store(port=53),
    "with a wrong CRC": lambda store: damaged(store()),
    "cut short": lambda store: store()[:40],
    "too short for its headers": lambda store: sealed(store()[len(PREAMBLE) : 30]),
    "longer than any burst": lambda store: udp_frame(store()[50:-4] + bytes(1400)),
}


@pytest.mark.parametrize("kind", NOT_FOR_THE_BOARD)
def test_a_write_that_is_not_the_boards_changes_nothing(network, kind):
    stray = NOT_FOR_THE_BOARD[kind](lambda **addresses: network.store(0xBAD, **addresses))
    assert network.read(before=[network.store(1), stray], after=[stray])[0] == 1
    assert network.read()[0] == 1


@pytest.mark.parametrize("size", [56, 127, 128])
def test_a_ping_beside_a_read(network, size):
    payload = random.Random(size).randbytes(size)
    ping = ip_frame(ICMP, struct.pack(">BBHI", 8, 0, 0, size) + payload, OTHER)
    _, (echo,) = network.read(before=[ping], replies=1)
    assert (echo[:6], echo[34], echo[42:]) == (OTHER.mac, 0, payload)


def test_reads_among_broadcasts_of_any_length(network):
    chance = random.Random(0)

    def noise():
        payload = chance.randbytes(chance.choice([*range(14, 50), 301, 1000, 1472]))
        return chance.choice(
            [
                udp_frame(payload, OTHER, EVERYONE, port=67),
                udp_frame(payload, OTHER, port=5353),
                ip_frame(6, payload, OTHER),
                frame(b"\x86\xdd", payload, OTHER, EVERYONE),
                arp_frame(QUESTION, OTHER, THIRD, EVERYONE),
            ]
        )

    for value in range(40):
        before = [noise(), network.store(value), noise()]
        assert network.read(before, after=[noise()])[0] == value


def test_after_a_reset_no_earlier_frame_comes_back(network):
    filler = frame(b"\x86\xdd", bytes(1500))
    for length in range(46, 110, 16):  # which moves the frames in the FIFOs
        assert network.read([frame(b"\x86\xdd", bytes(length)), network.store(1)])[0] == 1
        network.send(network.store(2), udp_frame(writing(network.reset, 1)))
        assert network.read(before=[filler] * 2)[0] == SCRATCH_AFTER_RESET


def test_the_phy_is_reset_at_power_on_and_not_with_the_soc(monkeypatch):
    monkeypatch.setattr(ethernet, "PHY_RESET_CYCLES", 16)
    platform, top = lambdaconcept_ecpix5.Platform(), Module()
    top.clock_domains.cd_sys = ClockDomain("sys")
    top.submodules.phy = phy = ethernet.rgmii_phy(platform)
    logic = top.get_fragment()
    logic.specials.clear()  # the pins' cells
    chip_runs, stack_runs = [], []

    def watch():
        for cycle in range(600):
            yield top.cd_sys.rst.eq(cycle in range(300, 304))
            chip_runs.append((yield platform.lookup_request("eth").rst_n))
            stack_runs.append(1 - (yield phy.crg.reset))
            yield

    run_simulation(logic, watch())
    assert chip_runs == [0] * 16 + [1] * 584
    assert [stack_runs[cycle] for cycle in (0, 299, 310, 599)] == [0, 1, 0, 1]
