"""The time of an inference from end to end, modelled from the bytes and round trips that the client makes."""

from dataclasses import dataclass

from litenpu.formats.boards import Board
from litenpu.formats.protocol import JOB, MAILBOX_STATUS
from litenpu.link.bus import Bus
from litenpu.link.images import Loaded
from litenpu.link.media import LONGEST_WORDS, Etherbone, Medium, Traffic, Uart
from litenpu.link.remote import SERIES_SECONDS

HEADERS = ("link", "limited by", "bytes", "round trips", "ms, run", "ms, run_many")
NUMBER_COLUMNS = 4

WORD_CYCLES = 20
"""System cycles that Etherbone is taken to need for a word of DRAM. A UART's line hides them."""


@dataclass(frozen=True)
class Link:
    name: str
    medium: Medium
    round_trip_seconds: float


LINKS = (
    Link("UART, litex_server", Uart(through_server=True), 0.016),  # an FTDI chip's default latency
    Link("UART, direct", Uart(), 0.001),  # and its lowest
    Link("Ethernet, litex_server", Etherbone(LONGEST_WORDS + 1, True, through_server=True), 0.0002),
    Link("Ethernet, direct", Etherbone(LONGEST_WORDS + 1, True), 0.0002),
)


class _Counter(Bus):
    """Cuts transfers into bursts as for a device, and only counts them."""

    traffic, words = Traffic(), 0

    def _fetch(self, address: int, size: int) -> bytes:
        self.traffic, self.words = self.traffic + self.medium.reading(size), self.words + size // 4
        return b""

    def _store(self, address: int, data: bytes) -> None:
        self.traffic += self.medium.writing(len(data))
        self.words += len(data) // 4

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class EndToEnd:
    """`traffic` and `seconds` are a warm `run`'s, and `many_seconds` is one of `run_many`."""

    link: Link
    traffic: Traffic
    seconds: float
    many_seconds: float
    is_link_bound: bool
    """Whether the link takes longer than the device, even for many."""

    def row(self) -> tuple[str, ...]:
        counts = (f"{count:,}" for count in (self.traffic.bytes, self.traffic.round_trips))
        times = (f"{1000 * s:,.{0 if s >= 0.1 else 1 if s >= 0.01 else 2}f}" for s in self._times)
        return (self.link.name, "link" if self.is_link_bound else "device", *counts, *times)

    def as_json(self) -> dict[str, object]:
        return {
            "link": self.link.name,
            "bytes": self.traffic.bytes,
            "round_trips": self.traffic.round_trips,
            "run_seconds": self.seconds,
            "run_many_seconds": self.many_seconds,
            "link_is_limit": self.is_link_bound,
        }

    @property
    def _times(self) -> tuple[float, float]:
        return self.seconds, self.many_seconds


def end_to_end(image: bytes, board: Board, cycles: int) -> list[EndToEnd]:
    """For each link that the board has, and the device part of an image that takes so many cycles."""
    loaded = Loaded.parse(image, board)
    links = (link for link in LINKS if board.parts.ethernet or isinstance(link.medium, Uart))
    return [_model(loaded, link, loaded.job_seconds(cycles)) for link in links]


def _model(loaded: Loaded, link: Link, job: float) -> EndToEnd:
    traffic, seconds, _ = _series(loaded, link, job, 1)
    runs = max(1, min(loaded.entries, int(SERIES_SECONDS / seconds)))
    _, together, on_the_link = _series(loaded, link, job, runs)
    return EndToEnd(link, traffic, seconds, together / runs, on_the_link > runs * job)


def _series(loaded: Loaded, link: Link, job: float, runs: int) -> tuple[Traffic, float, float]:
    """The traffic of one call, its seconds, and those of them in which the link is at work."""
    bus = _Counter(link.medium, 0)

    def spent() -> float:
        carrying = max(
            bus.traffic.bytes / link.medium.bytes_a_second,
            bus.words * WORD_CYCLES / (1e6 * loaded.board.system_mhz),
        )
        return carrying + bus.traffic.round_trips * link.round_trip_seconds

    done, data = 0.0, loaded.padded(bytes(loaded.header.input_bytes))
    bus.read(0, MAILBOX_STATUS.size)
    for _ in range(runs):
        bus.write(0, data)
        bus.write(0, bytes(JOB.size))
        done = max(done, spent() + link.medium.slack_seconds) + job
    waiting = done - spent()
    bus.read(0, loaded.results_bytes(runs))
    bus.write(0, bytes(MAILBOX_STATUS.size))
    return bus.traffic, spent() + waiting, spent()


def verdict(times: list[EndToEnd]) -> str:
    bound = [each.link.name for each in times if each.is_link_bound]
    if not bound:
        return "Modelled, without the host's own time. The device is the limit on every link."
    where = "on every link" if len(bound) == len(times) else f"on {'; '.join(bound)}"
    return f"Modelled, without the host's own time. The link is the limit {where}."
