"""The host's part of a `.lnpu` file, as data. These names are the file's: a change makes a new version."""

import zlib
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta

CRC_BYTES = 4

Count = Annotated[int, Meta(ge=0)]
ElementType = Literal[
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip
Scalar = bool | int | float | str | None
Option = Scalar | tuple[Scalar | tuple[Scalar, ...], ...]


def _doc(text: str) -> Meta:
    return Meta(description=text)


class Record(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class Quantisation(Record, kw_only=True):
    """real = scale * (value - zero point)."""

    scales: Annotated[tuple[float, ...], Meta(min_length=1), _doc("One, or one for each index of `axis`.")]
    zero_points: Annotated[tuple[int, ...], Meta(min_length=1), _doc("Likewise.")]
    axis: Annotated[int, _doc("A dimension of the tensor.")]


class Tensor(Record, kw_only=True):
    """A value of the model."""

    name: Annotated[str, _doc("As the model's file gave it. Names can repeat.")]
    shape: Annotated[tuple[Count, ...], _doc("Its dimensions.")]
    type: Annotated[ElementType, _doc("Its elements.")]
    quantisation: Annotated[Quantisation | None, _doc("Nil for a float or a plain integer.")]
    data: Annotated[bytes | None, _doc("A constant's elements, little-endian, the last index fastest.")]


class Operator(Record, kw_only=True):
    """One operator. Its operands and results are indices into the model's `tensors`."""

    kind: Annotated[str, _doc("TFLite's name, such as `CONV_2D`. Operands and meaning are TFLite's too.")]
    inputs: Annotated[tuple[Count | None, ...], _doc("Nil for an optional operand that is left out.")]
    outputs: Annotated[tuple[Count, ...], _doc("Its results.")]
    options: Annotated[
        dict[str, Option],
        _doc(
            "By their names in TFLite's schema, with enumerations as text. Beyond TFLite, `padding` can be "
            "`[[top, bottom], [left, right]]`, and a pool can have a `pad_value`."
        ),
    ]
    position: Annotated[int, _doc("Its place in the graph as that was imported, or 0.")]


class State(Record, kw_only=True):
    """What one step leaves for the next."""

    before: Annotated[Count, _doc("The tensor that a step is given, as an index into `tensors`.")]
    after: Annotated[Count, _doc("The one whose elements the next step is given.")]
    initial: Annotated[bytes, _doc("The elements at the first step, laid out as a constant's.")]


class Model(Record, kw_only=True):
    """The integer model, from which the image can be compiled again. Its edges can be float."""

    tensors: Annotated[tuple[Tensor, ...], _doc("Each tensor once.")]
    operators: Annotated[tuple[Operator, ...], _doc("In an order in which they can run.")]
    inputs: Annotated[tuple[Count, ...], _doc("Indices into `tensors`.")]
    outputs: Annotated[tuple[Count, ...], _doc("Likewise.")]
    states: Annotated[tuple[State, ...], _doc("Empty if each run stands alone.")] = ()


class Port(Record, kw_only=True):
    """Where a tensor lies while the image runs."""

    tensor: Annotated[Tensor, _doc("The integers that lie there.")]
    region: Annotated[Count, _doc("A `Region`.")]
    offset: Annotated[Count, _doc("Its first byte in that region.")]
    edge: Annotated[Count | None, _doc("At a float edge, the index of the model's own tensor.")]


class Host(Record, kw_only=True):
    """The whole of the host's part."""

    core: Annotated[dict[str, int], _doc("The configuration's fields, as above.")]
    model: Annotated[Model, _doc("What the image computes.")]
    inputs: Annotated[tuple[Port, ...], _doc("One for each of the model's, or of the head's outputs.")]
    outputs: Annotated[tuple[Port, ...], _doc("One for each of the model's, or the tail's first inputs.")]
    intermediates: Annotated[tuple[Port, ...], _doc("Every layer's result, if compiled without fusion.")]
    notes: Annotated[bytes, _doc("The compiler's account of its layers: see below.")]
    head: Annotated[Model | None, _doc("What the host computes first, from the model's inputs.")] = None
    tail: Annotated[Model | None, _doc("What it computes last, from the ports and the model's inputs.")] = (
        None
    )


RECORDS = (Host, Model, Operator, State, Tensor, Quantisation, Port)


def encode(value: Any) -> bytes:
    """MessagePack, in which numpy's numbers are plain ones."""
    return msgspec.msgpack.encode(value, enc_hook=np.generic.item)


def write(host: Host) -> bytes:
    body = encode(host)
    return zlib.crc32(body).to_bytes(CRC_BYTES, "little") + body


def read(data: bytes) -> Host:
    """Raises ValueError for anything that does not follow the schema."""
    body = data[CRC_BYTES:]
    if zlib.crc32(body) != int.from_bytes(data[:CRC_BYTES], "little"):
        raise ValueError("its CRC is wrong")
    return msgspec.msgpack.decode(body, type=Host)
