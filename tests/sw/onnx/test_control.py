"""If and Loop, against ONNX Runtime."""

import pytest
from onnx import TensorProto, helper

from litenpu import InputError
from litenpu.models import read_model
from tests.sw.onnx.kit import Net, assert_like_runtime, kinds


def graph_of(net, build, **inputs):
    """The nodes that `build` adds, as an inner graph. Their names stay apart from the others'."""
    start = len(net.nodes)
    outputs = list(map(helper.make_empty_tensor_value_info, build(*inputs)))
    inner = net.nodes[start:]
    net.nodes[start:] = [
        helper.make_node("Constant", [], [f"spare{n}"], value_int=0) for n in range(start, len(net.nodes))
    ]
    infos = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
    return helper.make_graph(inner, "inner", infos, outputs)


def choice(net, condition, first, second):
    branches = [graph_of(net, lambda each=each: [each("x0")]) for each in (first, second)]
    return net.If(condition, then_branch=branches[0], else_branch=branches[1])


def loop(net, most, limit, function):
    """Each round takes a row of the input, and asks for another while its number is below `limit`."""

    def body(number, _, total):
        after = function(net.Add(total, net.Gather("x0", number)))
        return [net.Less(number, limit), after, net.Neg(after)]

    inputs = {"i": (TensorProto.INT64, []), "on": (TensorProto.BOOL, []), "total": (TensorProto.FLOAT, [6])}
    return net.Loop(most, True, net.normal(6), body=graph_of(net, body, **inputs), outputs=2)


@pytest.mark.parametrize(("size", "kind"), [(24, "RELU"), (25, "TANH")])
def test_a_shape_chooses_the_branch(size, kind, tmp_path):
    net = Net((4, 6))
    result = choice(net, net.Equal(net.Size("x0"), size), net.Relu, net.Tanh)
    assert kinds(assert_like_runtime(net.save(result, tmp_path / "net.onnx"))) == [kind]


@pytest.mark.parametrize(("most", "limit", "rounds"), [(4, 9, 4), (9, 2, 3), ("", 0, 1)])
def test_a_loop_is_unrolled(most, limit, rounds, tmp_path):
    net = Net((4, 6))
    graph = assert_like_runtime(net.save(loop(net, most, limit, net.Tanh), tmp_path / "net.onnx"))
    assert graph.outputs[1].shape == (rounds, 6)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (lambda n: choice(n, n.Greater(n.ReduceMax("x0"), 0.0), n.Relu, n.Tanh), "If .* depends on an input"),
        (lambda n: loop(n, 4, 9, n.Tan), r"The Tan .* out of the model\.$"),
        (lambda n: n.If(True), "then_branch is not a graph"),
        (
            lambda n: n.Loop("", "", body=graph_of(n, lambda _, on: [on], i=(7, []), on=(9, []))),
            "1,000 times",
        ),
    ],
)
def test_refusals(case, words, tmp_path):
    net = Net((4, 6))
    with pytest.raises(InputError, match=words):
        read_model(net.save(case(net), tmp_path / "net.onnx"))
