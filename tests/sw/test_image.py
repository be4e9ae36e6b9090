"""The `.lnpu` file: what it keeps, how it moves to another core, and what damage does to it."""

import json
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

from litenpu.compiler import compile_graph, reference, retarget
from litenpu.emulator import Emulator
from litenpu.errors import InputError, LiteNPUError
from litenpu.formats.boards import BOARDS
from litenpu.formats.commands import Region
from litenpu.formats.image import CRC_START, HEADER, VERSION
from litenpu.graph import Graph, Operator, Quantisation, Tensor
from litenpu.image import Image, Port, schema
from tests.kit import ROOT
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs

ULX3S, SMALL = BOARDS["ulx3s"], BOARDS["ulx3s-25f"]
FILES = {int(path.stem.removeprefix("version")): path for path in Path(__file__).parent.glob("version*.lnpu")}
"""A file of each version of the format, as the LiteNPU of that time wrote it."""


def small_graph():
    g = GraphBuilder(1)
    maps = g.max_pool(g.conv(g.input(1, 6, 6, 3), 4, kernel=3, padding="VALID"), 2)
    logits = g.dense(g.reshape(g.unary("TANH", maps), 1, 16), 5)
    return g.graph(g.softmax(logits), logits)


@pytest.fixture(scope="module")
def image():
    return compile_graph(small_graph(), ULX3S)


def run(image, board, inputs):
    emulator = Emulator(board)
    return image.unpack_outputs(emulator.run(emulator.load(image.device), image.pack_inputs(inputs)).output)


def assert_runs_its_own_model(image, board):
    oracle = Oracle(image.graph)
    for inputs in sample_inputs(image.graph):
        for actual, expected in zip(run(image, board, inputs), oracle.run(inputs), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def with_header(data, **changes):
    fields = vars(HEADER.unpack(data)) | changes
    data = HEADER.pack(**fields) + data[HEADER.size :]
    return HEADER.pack(**fields | {"crc": zlib.crc32(data[CRC_START : fields["size"]])}) + data[HEADER.size :]


def test_a_file_keeps_everything(image):
    data = image.to_bytes()
    loaded = Image.from_bytes(data)
    assert replace(loaded, graph=image.graph) == image
    assert str(loaded.graph) == str(image.graph)
    assert loaded.to_bytes() == data
    assert compile_graph(loaded.graph, ULX3S).device == image.device


def test_an_image_for_this_core_is_left_alone(image):
    assert retarget(image, BOARDS["ecpix5"]) is image


def test_an_image_for_another_core_is_compiled_again(image):
    moved = retarget(Image.from_bytes(image.to_bytes()), SMALL)
    assert moved.config == SMALL.config
    assert_runs_its_own_model(moved, SMALL)


def test_every_version_has_a_file():
    assert FILES.keys() == set(range(1, VERSION + 1))


@pytest.mark.parametrize("board", [ULX3S, SMALL], ids=lambda board: board.name)
@pytest.mark.parametrize("version", sorted(FILES))
def test_a_file_of_each_version_still_runs(version, board):
    image = Image.from_bytes(FILES[version].read_bytes())
    assert image.version == version
    moved = retarget(image, board)
    assert moved.version == HEADER.unpack(moved.device).version == VERSION
    assert_runs_its_own_model(moved, board)


def test_the_commands_of_version_1_never_run():
    with pytest.raises(LiteNPUError, match="another format version; compile the model again"):
        Emulator(ULX3S).load(Image.from_bytes(FILES[1].read_bytes()).device)


def test_float_edges_and_options_beyond_tflite_are_kept():
    g = GraphBuilder(2)
    maps = g.max_pool(g.conv(g.input(1, 6, 6, 3), 4, kernel=3), 3, stride=2, padding="SAME")
    inner = g.graph(maps)
    inner.operators[-1].options.update(padding=((1, 0), (np.int64(0), 1)), pad_value=-3)
    (source,), (result,) = inner.inputs, inner.outputs
    given, taken = (Tensor("é\n", each.shape, np.dtype("float32")) for each in (source, result))
    edges = Operator("QUANTIZE", (given,), (source,)), Operator("DEQUANTIZE", (result,), (taken,))
    image = compile_graph(Graph((given,), (taken,), (edges[0], *inner.operators, edges[1])), ULX3S)
    loaded = Image.from_bytes(image.to_bytes())
    assert [each.options for each in loaded.graph.operators] == [
        each.options for each in image.graph.operators
    ]
    assert [(port.outer.name, port.outer.dtype) for port in (*loaded.inputs, *loaded.outputs)] == [
        (given.name, given.dtype)
    ] * 2
    assert compile_graph(loaded.graph, ULX3S).device == image.device


def opened(data):
    """A file's device part, its host's part as plain values, and the function that seals such values."""
    header = HEADER.unpack(data)
    device, host = data[: header.size], data[header.size :]
    if header.version > 1:
        return device, msgspec.msgpack.decode(host[schema.CRC_BYTES :]), schema.write
    end = 8 + struct.unpack_from("<II", host)[1]

    def seal(tree):
        text = json.dumps(tree).encode()
        return struct.pack("<II", zlib.crc32(text + host[end:]), len(text)) + text + host[end:]

    return device, json.loads(host[8:end]), seal


def test_a_key_that_the_schema_lacks_is_refused_by_name(image):
    device, host, seal = opened(image.to_bytes())
    host["model"]["tensors"][2]["sparsity"] = 1
    with pytest.raises(InputError, match=r"damaged .*`sparsity`.*model\.tensors\[2\]"):
        Image.from_bytes(device + seal(host))


@pytest.mark.parametrize("change", [lambda layer: layer.update(later=1), dict.popitem], ids=["more", "fewer"])
def test_notes_with_other_fields_are_made_again(image, change):
    device, host, seal = opened(image.to_bytes())
    notes = msgspec.msgpack.decode(host["notes"])
    change(notes["layers"][0])
    loaded = Image.from_bytes(device + seal(host | {"notes": schema.encode(notes)}))
    assert loaded.layers == ()
    assert retarget(loaded, ULX3S).layers == image.layers


def test_a_newer_format_is_refused(image):
    with pytest.raises(InputError, match=f"has format {VERSION + 1} .* upgrade LiteNPU"):
        Image.from_bytes(with_header(image.to_bytes(), version=VERSION + 1))


@pytest.fixture(params=range(1, VERSION + 1), ids="version{}".format)
def data(request, image):
    return image.to_bytes() if request.param == VERSION else FILES[request.param].read_bytes()


def test_a_cut_or_a_flipped_bit_anywhere_is_refused(data):
    rng = np.random.default_rng(0)
    for at in [*range(HEADER.size), *rng.integers(len(data), size=300), len(data) - 1]:
        flipped = data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :]
        for damaged in (data[:at], flipped):
            with pytest.raises(InputError):
                Image.from_bytes(damaged)


@pytest.mark.parametrize("option", ["filter_height", "stride_w", "pad_value"])
def test_a_window_of_fractions_is_refused(option):
    graph = small_graph()
    graph.operators[1].options[option] = 2.0
    with pytest.raises(InputError, match=r"MAX_POOL_2D.*must agree with each other"):
        compile_graph(graph, SMALL)


def leaves(tree):
    """Each (container, key) in a JSON value."""
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    for key in keys:
        yield tree, key
        yield from leaves(tree[key])


@pytest.mark.parametrize("count", [150, pytest.param(5_000, marks=pytest.mark.full)])
def test_nonsense_under_a_right_crc_gives_a_sentence_or_a_run(image, data, count):
    rng, outcomes = np.random.default_rng(0), set()
    values = [None, -1, 0, 3, 9, 1 << 40, 0.5, 2.0, True, "x", "int16", [], [1], {}]
    values += [{"object": 0}, {"object": 9}, {"dtype": "int16"}] if data[4] == 1 else [b"", bytes(16)]
    for _ in range(count):
        device, tree, seal = opened(data)
        device = bytearray(device)
        if rng.random() < 0.7:
            places = list(leaves(tree))
            container, key = places[rng.integers(len(places))]
            container[key] = values[rng.integers(len(values))]
        else:
            device[rng.choice([*range(20, HEADER.size), *range(-400, 0)])] = rng.integers(256)
        try:
            loaded = Image.from_bytes(with_header(bytes(device)) + seal(tree))
            for board in (ULX3S, SMALL):
                run(retarget(loaded, board), board, sample_inputs(image.graph, count=1)[0])
            outcomes.add("ran")
        except LiteNPUError:
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


def test_floats_are_quantised_with_halves_away_from_zero():
    port = Port("x", (6,), np.dtype("int8"), Quantisation((0.5,), (3,)), Region.INPUT, 0)
    values = np.array([0.25, -0.25, 1.25, 1e30, -np.inf, 0.2])
    assert port.quantise(values).tolist() == [4, 2, 6, 127, -128, 3]


def test_an_input_of_another_type_or_size_is_refused(image):
    for array in (np.zeros((1, 6, 6, 3), np.int16), np.zeros(5, np.int8)):
        with pytest.raises(InputError, match=r"give int8 or float of shape \(1, 6, 6, 3\)"):
            image.pack_inputs([array])


@pytest.mark.parametrize("name", reference.pages())
def test_the_reference_pages_are_current(name):
    page = ROOT / "docs" / name
    assert page.read_text() == reference.pages()[name], "run python -m litenpu.compiler.reference docs"
