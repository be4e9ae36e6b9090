"""Looks inside an inference on a device, one layer at a time."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.client.session import Result, Session
from litenpu.emulator import Emulator
from litenpu.errors import DeviceError
from litenpu.image import Layer


def verify(session: Session, runs: Iterable[tuple[Sequence[NDArray[Any]], Result]]) -> None:
    """Stop the device and the emulator after each layer, and raise at the first whose results differ.

    `runs` are the model's steps from its first, each with what the device gave when it ran without stopping.
    """
    reference = Session.load(Emulator(session.device.board), session.image)
    session.reset()
    for arrays, result in runs:
        _verify_step(session, reference, arrays, result)
        if session.image.graph.states:
            session.run(arrays)


def _verify_step(
    session: Session, reference: Session, arrays: Sequence[NDArray[Any]], result: Result
) -> None:
    inputs = session.pack(arrays)
    layers = session.image.layers
    for number, layer in enumerate(layers, 1):
        found, expected = (_layer_output(each, layer, inputs) for each in (session, reference))
        wrong = np.flatnonzero(found != expected)
        if wrong.size:
            cascade = f", unless one of its cascade from layer {layer.first + 1} on is" * (
                layer.first + 1 < number
            )
            raise DeviceError(
                f"Layer {number} of {len(layers)}, {layer.name!r}, is the first to differ from the emulator"
                f"{cascade}: "
                f"{wrong.size} of {found.size} bytes, from byte {wrong[0]} ({found[wrong[0]]} and not "
                f"{expected[wrong[0]]}); check that the bitstream meets timing and matches this LiteNPU."
            )
    if not all(map(np.array_equal, result.outputs, reference.run(arrays).outputs)):
        raise DeviceError(
            "Every layer equals the emulator when run alone, but the whole run differed; "
            "check that the bitstream meets timing."
        )


def read_tensors(session: Session) -> dict[str, NDArray[Any]]:
    """Every layer's output of the last inference, by name. The image must be compiled without fusion."""
    tensors: dict[str, NDArray[Any]] = {}
    for index, port in enumerate(session.image.tensors):
        data = session.device.read_region(session.handle, port.region, port.offset, port.size)
        tensors[port.name if port.name and port.name not in tensors else f"{port.name}#{index}"] = (
            port.decode(data)
        )
    return tensors


def _layer_output(session: Session, layer: Layer, inputs: bytes) -> NDArray[np.int8]:
    session.device.run(session.handle, inputs, stop=(layer.step, layer.end))
    place = layer.output
    if place.region is None:
        data = session.device.read_map(place.offset, place.size)
    else:
        data = session.device.read_region(session.handle, place.region, place.offset, place.size)
    return np.frombuffer(place.select(data), np.int8)
