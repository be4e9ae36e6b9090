"""A compiled model, and the `.lnpu` file that holds it.

The file is the device's part (`formats.image`), followed by what only the host needs (`schema`): names,
shapes and the integer graph from which the model can be compiled again for another core.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from litenpu.errors import InputError
from litenpu.formats.commands import Region
from litenpu.formats.config import Config
from litenpu.formats.image import CRC_START, HEADER, MAGIC, VERSION, StepKind
from litenpu.formats.program import read_steps, region_sizes
from litenpu.graph import Graph, Quantisation, Tensor
from litenpu.image import model, schema, version1


@dataclass(frozen=True)
class Port:
    """An integer tensor in one of an image's regions. At a float edge, `outer` is the model's own tensor."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    quantisation: Quantisation | None
    region: Region
    offset: int
    outer: Tensor | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def quantise(self, array: NDArray[Any]) -> NDArray[Any]:
        """Real values as this port's integers, rounded as TFLite's QUANTIZE does."""
        if self.quantisation is None:
            raise InputError(f"{self.name!r} has no quantisation, so give it an array of {self.dtype}.")
        if np.isnan(array).any():
            raise InputError(f"The values for {self.name!r} include NaN; give numbers only.")
        with np.errstate(over="ignore"):
            steps = (array.astype(np.float32) / np.float32(self.quantisation.scale)).astype(np.float64)
        limits = np.iinfo(self.dtype)
        rounded = np.trunc(steps + np.copysign(0.5, steps)) + self.quantisation.zero_point
        return np.asarray(np.clip(rounded, limits.min, limits.max), self.dtype)

    def dequantise(self, array: NDArray[Any]) -> NDArray[np.float32]:
        """This port's integers as real values."""
        if self.quantisation is None:
            return array.astype(np.float32)
        steps = array.astype(np.float64) - self.quantisation.zero_point
        return np.asarray(steps * self.quantisation.scale, np.float32)

    def decode(self, data: bytes) -> NDArray[Any]:
        """The tensor, from its own `size` bytes."""
        return np.frombuffer(data, self.dtype).reshape(self.shape).copy()


@dataclass(frozen=True)
class Place:
    """Strided bytes in a region, or in the map memory if `region` is None."""

    region: Region | None
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        """Bytes from the first to the last."""
        return 1 + sum((count - 1) * stride for count, stride in zip(self.shape, self.strides, strict=True))

    def select(self, data: bytes) -> bytes:
        """The bytes that belong here, out of the `size` bytes read at `offset`."""
        return np.ndarray(self.shape, np.uint8, data, strides=self.strides).tobytes()


@dataclass(frozen=True)
class Layer:
    """One layer as it runs. After a run with `stop=(step, end)`, its result lies at `output`."""

    name: str
    kind: str
    step: int
    end: int
    computes: int
    """Its COMPUTE commands, each of which leaves one record in a trace. A CPU kernel has none."""
    macs: int
    """Its multiplications by weights other than zero."""
    output: Place
    """Inside a cascade, only what its last turn wrote."""
    first: int
    """The first layer of its cascade, or else itself."""


@dataclass(frozen=True)
class Allocation:
    """A span of on-chip memory, in use from layer `first` to layer `last`."""

    use: str
    """In the map memory, "map" or "line buffer". In the weight memory, "resident" or "streamed" weights."""
    name: str
    start: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Image:
    """A model compiled for one configuration. Only `device` goes to the device."""

    config: Config
    device: bytes
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    layers: tuple[Layer, ...]
    graph: Graph
    tensors: tuple[Port, ...] = ()
    """Compiled with `fuse=False`: every intermediate result, all of which stand in DRAM after a run."""
    allocations: tuple[Allocation, ...] = ()
    order: tuple[int, ...] = ()
    """The layer of each COMPUTE command, in the order in which they run."""
    version: int = VERSION
    head: Graph | None = None
    tail: Graph | None = None
    """What the host computes, as in `compiler.host`. With them, the ports are not the model's own."""

    def suits(self, config: Config) -> bool:
        """Whether this LiteNPU can use it on such a core as it is. If not, it must be compiled again."""
        made_for = (self.version, self.config, HEADER.unpack(self.device).fingerprint)
        return made_for == (VERSION, config, config.fingerprint) and bool(self.layers)

    @property
    def is_in_group(self) -> bool:
        """Whether it was compiled together with others, which leave its data on chip."""
        return self.version == VERSION and bool(HEADER.unpack(self.device).group)

    def pack_inputs(self, arrays: Sequence[NDArray[Any]]) -> bytes:
        """The input region for one inference. Float arrays are quantised."""
        if len(arrays) != len(self.inputs):
            raise InputError(f"The model takes {len(self.inputs)} inputs, not {len(arrays)}; give one each.")
        region = bytearray(HEADER.unpack(self.device).input_bytes)
        for port, array in zip(self.inputs, arrays, strict=True):
            values = port.quantise(array) if array.dtype.kind == "f" else array
            if values.size != math.prod(port.shape) or not np.can_cast(values.dtype, port.dtype, "equiv"):
                raise InputError(
                    f"Input {port.name!r} is {array.dtype} of shape {array.shape}; "
                    f"give {port.dtype} or float of shape {port.shape}."
                )
            region[port.offset : port.offset + port.size] = values.astype(port.dtype).tobytes()
        return bytes(region)

    def unpack_outputs(self, region: bytes) -> list[NDArray[Any]]:
        """The outputs in the model's own order, type and shape, from the output region."""
        arrays = []
        for port in self.outputs:
            array = port.decode(region[port.offset : port.offset + port.size])
            arrays.append(array if port.outer is None else port.dequantise(array).reshape(port.outer.shape))
        return arrays

    def to_bytes(self) -> bytes:
        """The contents of a `.lnpu` file."""
        edges = [port.outer for port in (*self.inputs, *self.outputs, *self.tensors)]
        numbers = model.number_tensors(self.graph, edges)
        host = schema.Host(
            core=asdict(self.config),
            model=model.store_graph(self.graph, numbers),
            inputs=_store_ports(self.inputs, numbers),
            outputs=_store_ports(self.outputs, numbers),
            intermediates=_store_ports(self.tensors, numbers),
            notes=schema.encode({name: getattr(self, name) for name in _NOTES}),
            head=model.store_part(self.head),
            tail=model.store_part(self.tail),
        )
        return self.device + schema.write(host)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Image":
        """Read a `.lnpu` file. `compiler.retarget` makes it fit another core or a newer format."""
        if data[:4] != MAGIC.to_bytes(4, "little"):
            raise InputError("This is not a LiteNPU image; make one with `litenpu compile`.")
        try:
            header = HEADER.unpack(data)
            if header.version > VERSION:
                raise InputError(
                    f"The image has format {header.version} and this LiteNPU reads up to {VERSION}; "
                    "upgrade LiteNPU or compile the model again."
                )
            if not header.version or zlib.crc32(data[CRC_START : header.size]) != header.crc:
                raise ValueError("its CRC is wrong")
            host = (version1 if header.version == 1 else schema).read(data[header.size :])
            tensors = [model.load_tensor(tensor) for tensor in host.model.tensors]
            image = cls(
                config=msgspec.convert(host.core, Config),
                device=data[: header.size],
                inputs=_load_ports(host.inputs, tensors),
                outputs=_load_ports(host.outputs, tensors),
                graph=model.load_graph(host.model, tensors),
                tensors=_load_ports(host.intermediates, tensors),
                version=header.version,
                head=model.load_part(host.head),
                tail=model.load_part(host.tail),
                **_load_notes(host.notes),
            )
            image._check()
        except ValueError as error:
            raise InputError(f"The image is damaged ({error}); copy it or compile it again.") from None
        return image

    def _check(self) -> None:
        """Raise ValueError unless the ports agree with the graph, and everything lies in its region."""
        header = HEADER.unpack(self.device)
        sizes = region_sizes(header)
        inputs = self.head.outputs if self.head else self.graph.inputs
        outputs = self.tail.inputs[: -len(self.graph.inputs)] if self.tail else self.graph.outputs
        for ports, tensors in ((self.inputs, inputs), (self.outputs, outputs)):
            owns = (port.outer or port for port in ports)
            if [(own.shape, own.dtype) for own in owns] != [(t.shape, t.dtype) for t in tensors]:
                raise ValueError("its ports are not those of its model")
        spans = [(port.region, port.offset, port.size) for port in (*self.inputs, *self.outputs)]
        if self.version == VERSION:
            spans += (
                (Region.IMAGE, header.initial_state, header.state_bytes),
                (Region.SCRATCH, 0, header.state_bytes),
            )
        for step in read_steps(self.device) if self.version == VERSION else ():
            spans.append((Region.IMAGE, step.offset, step.size))
            if StepKind(step.kind) > StepKind.CORE:
                spans.append((step.source_region, step.source, step.source_bytes))
                spans.append((step.destination_region, step.destination, step.destination_bytes))
        if not all(0 <= offset <= offset + size <= sizes.get(region, -1) for region, offset, size in spans):
            raise ValueError("a port or a step lies outside its region")


_NOTES = {
    field.name: field.type
    for field in fields(Image)
    if field.name
    not in ("config", "device", "inputs", "outputs", "graph", "tensors", "version", "head", "tail")
}
"""The compiler's account of its work. It is stored as it is declared above, and may change at any time."""


def _load_notes(data: bytes) -> dict[str, Any]:
    """Notes with other fields than today's leave an image without layers, to be compiled again."""
    with suppress(ValueError):
        notes = msgspec.msgpack.decode(data, type=msgspec.defstruct("Notes", _NOTES.items()))
        if schema.encode(notes) == data:
            return msgspec.structs.asdict(notes)
    return {"layers": ()}


def _store_ports(ports: Sequence[Port], numbers: Mapping[Tensor, int]) -> tuple[schema.Port, ...]:
    def store(port: Port) -> schema.Port:
        tensor = model.store_tensor(Tensor(port.name, port.shape, port.dtype, port.quantisation))
        edge = None if port.outer is None else numbers[port.outer]
        return schema.Port(tensor=tensor, region=port.region, offset=port.offset, edge=edge)

    return tuple(map(store, ports))


def _load_ports(ports: Sequence[schema.Port], tensors: Sequence[Tensor]) -> tuple[Port, ...]:
    def load(port: schema.Port) -> Port:
        own, region = model.load_tensor(port.tensor), Region(port.region)
        outer = None if port.edge is None else model.tensor_at(tensors, port.edge)
        return Port(own.name, own.shape, own.dtype, own.quantisation, region, port.offset, outer)

    return tuple(map(load, ports))
