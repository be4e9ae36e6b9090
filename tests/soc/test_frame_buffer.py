import random

from migen import run_simulation

from litenpu.soc import frame_buffer

ADDRESS = 0x020000000007


def test_a_full_buffer_drops_whole_frames_and_goes_on(monkeypatch):
    monkeypatch.setattr(frame_buffer, "DEPTH", 64)
    buffer = frame_buffer.FrameBuffer(ADDRESS, longest=30)
    chance = random.Random(0)
    frames = [ADDRESS.to_bytes(6) + chance.randbytes(chance.randrange(54, 115)) for _ in range(24)]
    received = [b""]

    def send():
        for frame in frames:
            for start in range(0, len(frame), 4):
                word, last = frame[start : start + 4], start + 4 >= len(frame)
                yield buffer.sink.valid.eq(1)
                yield buffer.sink.data.eq(int.from_bytes(word, "little"))
                yield buffer.sink.last.eq(last)
                yield buffer.sink.last_be.eq(last << (len(word) - 1))
                yield
        yield buffer.sink.valid.eq(0)

    def receive():
        source = buffer.source
        for cycle in range(700):
            yield source.ready.eq(cycle > 400 or (cycle > 100 and chance.random() < 0.5))
            yield
            if (yield source.valid) and (yield source.ready):
                received[-1] += (yield source.data).to_bytes(4, "little")[
                    : (yield source.last_be).bit_length() or 4
                ]
                if (yield source.last):
                    received.append(b"")

    run_simulation(buffer, [send(), receive()])
    assert received.pop() == b""
    assert received == [frame for frame in frames if frame in received]
    assert received[:2] == frames[:2] and received[-2:] == frames[-2:] and len(received) < len(frames)
