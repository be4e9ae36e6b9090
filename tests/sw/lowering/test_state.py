"""Models that keep state, against TFLite Micro over many steps."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler import compile_forms, compile_graph, retarget
from litenpu.compiler.lowering import check
from litenpu.errors import InputError
from litenpu.formats.boards import BOARDS
from litenpu.formats.image import HEADER
from litenpu.graph import Operator, State
from litenpu.image import Image
from litenpu.importers import read_tflite
from litenpu.models import prepare_model
from tests.kit.compare import assert_lowering_exact, assert_outputs, run_graph
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.shared import shared_model, shared_path
from tests.kit.streams import dequantised, new_state, part, remember, remember_in_floats, streamer
from tests.kit.writer import handle, pack, schema, write_tflite
from tests.soc.kit import small_board
from tests.sw.planning.races import checked_emulator

STEPS = 12


def assert_steps_exact(model, board=BOARDS["ulx3s"], steps=STEPS, fuse=True):
    """Also under any timing of the core's loads. Returns the compilation."""
    oracle = Oracle(model)
    compiled, device = compile_forms(oracle.graph, board, fuse=fuse), checked_emulator(board)
    image = compiled.image
    loaded = device.load(image.device)
    for arrays in sample_inputs(oracle.graph, count=steps):
        outputs = image.unpack_outputs(device.run(loaded, image.pack_inputs(arrays)).output)
        for actual, wanted in zip(outputs, oracle.run(arrays), strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
    return compiled


class Script(GraphBuilder):
    """Writes resource variables operator by operator, with a new handle for each use."""

    def _handle(self, name, container):
        self.operators.append(handle(name, container))
        return self.operators[-1].output

    def read(self, name, like, container=""):
        self.operators.append(Operator("READ_VARIABLE", (self._handle(name, container),), (like,)))
        return like

    def assign(self, name, value, container=""):
        self.operators.append(Operator("ASSIGN_VARIABLE", (self._handle(name, container), value), ()))

    def file(self, *outputs, once=None):
        """`once` is the script of the graph that runs first."""
        if once is None:
            return write_tflite(self.graph(*outputs))
        self.operators.insert(0, Operator("CALL_ONCE", (), (), {"init_subgraph_index": 1}))
        return write_tflite(self.graph(*outputs), once.graph())


@pytest.mark.parametrize("board", [*BOARDS.values(), small_board()], ids=[*BOARDS, "small"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_streaming_convolutions(dtype, board):
    assert_steps_exact(streamer(1, dtype), board)


@pytest.mark.parametrize("fuse", [True, False])
def test_inner_tensors(fuse):
    graph = streamer(2)
    assert_lowering_exact(graph, sample_inputs(graph, count=STEPS), fuse=fuse)
    assert_steps_exact(graph, fuse=fuse)


def test_a_wake_word_in_a_recording():
    """Its output saturates, so each tensor inside is compared too."""
    model = shared_model("okay_nabu.tflite").read_bytes()
    samples = [[frames] for frames in np.load(shared_path("audio/okay_nabu.npy"))]
    assert_lowering_exact(model, samples, fuse=False)
    oracle = Oracle(model)
    scores = [oracle.run(arrays) for arrays in samples]
    assert np.min(scores) < 10 and np.max(scores) > 245
    assert_outputs(oracle.graph, samples, scores)


def test_a_window_costs_one_load_and_one_store_of_its_state():
    g, states = GraphBuilder(), []
    y = g.depthwise(remember(g, states, g.conv(g.input(1, 1, 1, 8), 16), 6), kernel=(7, 1), padding="VALID")
    compiled = assert_steps_exact(replace(g.graph(y), states=tuple(states)))
    assert len(compiled.plan.layers) == 4
    assert HEADER.unpack(compiled.image.device).scratch_bytes == 6 * 16


def shifted(g, x, before):
    return g.concatenate([part(g, before, 1, None), part(g, x, 0, 1)], 1)


def blurred(g, x, before):
    return g.quantize(
        g.binary("ADD", g.depthwise(before, kernel=3), x), scale=x.scale, zero_point=x.zero_point
    )


UPDATES = {
    "the input": lambda g, x, before: x,
    "a constant": lambda g, x, before: g.constant(*x.shape, scale=x.scale, zero_point=x.zero_point),
    "itself, shifted": shifted,
    "itself, transposed": lambda g, x, before: g.transpose(before, 0, 2, 1, 3),
    "itself, blurred": blurred,
    "another scale": lambda g, x, before: g.binary("ADD", before, x),
    "another shape": lambda g, x, before: g.reshape(g.binary("SUB", x, before), x.size),
    "a softmax": lambda g, x, before: g.softmax(before),
}


@pytest.mark.parametrize("size", [5, 37], ids=["on chip", "in DRAM"])
@pytest.mark.parametrize("update", UPDATES)
def test_the_old_value_is_read_before_the_new_one_is_written(update, size):
    g = GraphBuilder(3)
    x = g.input(1, size, size, 5)
    before, initial = new_state(g, x)
    after = UPDATES[update](g, x, before)
    graph = g.graph(g.binary("ADD", g.depthwise(before, kernel=3), x), before)
    assert_steps_exact(replace(graph, states=(State(before, after, initial),)), small_board(), steps=4)


def test_a_cascade_does_not_overtake_the_state_that_it_reads():
    """The new value has two rows for each that is read of the old one."""
    g = GraphBuilder(4)
    x = g.input(1, 40, 16, 4)
    before, initial = new_state(g, x, (1, 80, 16, 4))
    y = g.binary("ADD", part(g, before, 40, 80), x)
    after = g.conv(g.conv(part(g, before, 0, 40), 16), 8)
    assert_steps_exact(replace(g.graph(y), states=(State(before, after, initial),)), small_board(), steps=3)


def test_states_that_pass_values_round():
    g = GraphBuilder(5)
    x = g.input(1, 6)
    (a, first), (b, second), (c, third) = (new_state(g, x) for _ in range(3))
    states = State(a, b, first), State(b, a, second), State(c, a, third)
    assert_steps_exact(replace(g.graph(g.binary("ADD", x, c), a), states=states))


def test_a_state_that_no_output_needs_is_dropped():
    g = GraphBuilder(6)
    x = g.input(1, 6)
    before, initial = new_state(g, x)
    state = State(before, g.binary("ADD", before, x), initial)
    graph = replace(g.graph(g.dense(x, 3)), states=(state,))
    assert HEADER.unpack(assert_steps_exact(graph).image.device).state_bytes == 0


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_variable_with_no_initial_value_starts_at_the_zero_point_of_what_is_assigned(dtype):
    g = Script(7, dtype)
    x = g.input(1, 8)
    total = g.binary("ADD", g.read("sum", g.tensor(x.shape)), x)
    g.assign("sum", total)
    assert_steps_exact(g.file(total))


def test_reads_and_assignments_keep_their_order():
    g = Script(8)
    x = g.input(1, 8)
    first = g.read("v", g.like(x))
    g.assign("v", g.binary("ADD", first, x))
    second, again = g.read("v", g.tensor((2, 4))), g.read("v", g.like(x))
    g.assign("v", g.binary("MUL", again, x))
    assert_steps_exact(g.file(first, second, g.read("v", g.like(x))))


def test_handles_meet_by_container_and_name():
    """A delay of three steps. TFLite Micro's Python package counts variables by name alone, and cannot."""
    g, once = Script(9), Script()
    x, places = g.input(1, 8), [("a", "left"), ("a", "right"), ("b", "left")]
    old = [g.read(name, g.like(x), container) for name, container in places]
    for (name, container), value in zip(places, [x, *old], strict=False):
        g.assign(name, value, container)
    for value, (name, container) in enumerate(reversed(places)):
        once.assign(name, once.constant(1, 8, values=value), container)
    steps = [[np.full(x.shape, value, np.int8)] for value in range(9)]
    assert_outputs(read_tflite(g.file(old[-1], once=once)), steps[3:], steps[:-3])


def test_a_variable_that_is_only_read_is_a_constant_and_may_be_weights():
    g, once = Script(11), Script()
    y = g.dense(g.input(1, 8), 4)
    dense = g.operators.pop()
    once.assign("w", weights := dense.input(1))
    g.operators.append(dense.with_tensors({weights: g.read("w", replace(weights, data=None))}))
    assert not assert_steps_exact(g.file(y, once=once)).image.graph.states


@pytest.mark.parametrize("seed", range(8))
def test_float_variables_that_are_used_with_one_scale_are_kept_as_integers(seed):
    g, states = GraphBuilder(seed, "int8" if seed else "int16"), []
    first = remember_in_floats(g, states, g.input(1, 2, 1, 5))
    second = remember_in_floats(g, states, g.conv(first, 6, kernel=(first.shape[1], 1), padding="VALID"))
    assert_steps_exact(replace(g.graph(first, second), states=tuple(states)))


def test_an_input_that_is_cast_to_floats_joins_a_state():
    g = GraphBuilder(13)
    x = replace(g.tensor((1, 3, 4)), quantisation=None)
    g.inputs.append(x)
    before, initial = new_state(g, g.tensor(x.shape, scale=0.9))
    newest = g.reshape(g.operator("CAST", (x,), g.tensor(x.shape, dtype="float32")), 1, 3, 4)
    floats = g.concatenate([dequantised(g, before), newest], 1)
    window = g.operator("QUANTIZE", (floats,), g.like(before, floats.shape))
    state = State(before, part(g, window, 3, 6), initial)
    assert_steps_exact(replace(g.graph(window), states=(state,)))


def float_delay(initial, *others):
    """The input of two steps ago, quantised in two ways. `others` are scales of more inputs that it keeps."""
    g, once = Script(12), Script()
    inputs = [g.input(1, 8, scale=scale, zero_point=3) for scale in (0.125, *others)]
    first, second = (g.read(name, g.tensor((len(inputs), 8), dtype="float32")) for name in "ab")
    newest = [dequantised(g, x) for x in inputs]
    g.assign("a", g.concatenate(newest, 0) if others else newest[0])
    g.assign("b", first)
    once.assign("a", once.constant(*first.shape, values=initial, dtype="float32"))
    once.assign("b", dequantised(once, once.constant(*first.shape, scale=0.125, zero_point=3)))
    outputs = (g.operator("QUANTIZE", (second,), g.tensor(second.shape, scale)) for scale in (0.1, 0.3))
    return g.file(*outputs, once=once)


def test_float_variables_that_come_from_one_scale_are_kept_as_integers():
    assert HEADER.unpack(assert_steps_exact(float_delay(-0.375)).image.device).state_bytes <= 32


@pytest.mark.parametrize("model", [float_delay(0.06), float_delay(0.0, 0.2)], ids=["start", "two scales"])
def test_float_variables_that_no_integers_can_stand_for_need_calibration(model, tmp_path):
    (path := tmp_path / "delay.tflite").write_bytes(model)
    with pytest.raises(InputError, match=r"(float state .*|float part \(CONCATENATION\)); pass --calibrate"):
        prepare_model(path, None, 8)


def test_check_numbers_operators_as_the_file_does():
    data = write_tflite(streamer())
    verdicts = check(read_tflite(data))
    model = schema.ModelT.InitFromPackedBuf(data)
    codes = [model.operatorCodes[each.opcodeIndex].builtinCode for each in model.subgraphs[0].operators]
    assert [getattr(schema.BuiltinOperator, verdict.kind) for verdict in verdicts] == codes
    assert {verdict.place for verdict in verdicts if "VARIABLE" in verdict.kind} == {"folded"}


def test_a_file_keeps_the_states_for_another_core():
    oracle, board = Oracle(streamer()), BOARDS["ulx3s-25f"]
    image = retarget(Image.from_bytes(compile_graph(oracle.graph, BOARDS["ulx3s"]).to_bytes()), board)
    samples = sample_inputs(oracle.graph, count=STEPS)
    np.testing.assert_equal(run_graph(image.graph, samples, board), list(map(oracle.run, samples)))


def never_assigned(g, x):
    return g.file(g.binary("ADD", g.read("v", g.like(x)), x))


def two_sizes(g, x):
    y = g.read("v", g.like(x, (1, 4)))
    g.assign("v", x)
    return g.file(y)


def started_from_a_sum(g, x):
    once = Script()
    once.assign("v", once.binary("ADD", once.constant(1, 8), once.constant(1, 8)))
    return g.file(g.read("v", g.like(x)), once=once)


def started_late(g, x):
    once = Script()
    once.assign("v", once.constant(1, 8))
    y = g.read("v", g.like(x))
    g.operators.append(Operator("CALL_ONCE", (), (), {"init_subgraph_index": 1}))
    return write_tflite(g.graph(y), once.graph())


def calls_itself(g, x):
    g.operators.append(Operator("CALL_ONCE", (), (), {"init_subgraph_index": 0}))
    return g.file(x)


def variable_input(g, x):
    model = schema.ModelT.InitFromPackedBuf(g.file(g.dense(x, 2)))
    model.subgraphs[0].tensors[0].isVariable = True
    return pack(model)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (never_assigned, "never given a value"),
        (two_sizes, r"int8\[1, 4\] and int8\[1, 8\] in one place"),
        (started_from_a_sum, "start from what ADD computes"),
        (started_late, "starts a variable late"),
        (calls_itself, r"\(CALL_ONCE\) is not used as converters use it"),
        (variable_input, "is also a variable"),
    ],
)
def test_what_has_no_clear_meaning_is_refused(write, cause):
    g = Script()
    with pytest.raises(InputError, match=cause):
        read_tflite(write(g, g.input(1, 8)))
