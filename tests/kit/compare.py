"""Compares what LiteNPU makes of a model with the oracle. Samples are consecutive steps."""

import numpy as np

from litenpu.client.session import Session
from litenpu.compiler import compile_graph
from litenpu.compiler.lowering import lower
from litenpu.emulator import Emulator
from litenpu.formats.boards import BOARDS, DEFAULT_BOARD
from tests.kit.evaluator import Evaluation
from tests.kit.oracle import Oracle, sample_inputs


def run_graph(graph, samples, board=BOARDS[DEFAULT_BOARD]):
    """For each list of inputs, the outputs of the compiled graph on the emulator."""
    session = Session.load(Emulator(board), compile_graph(graph, board))
    return [session.run(arrays).outputs for arrays in samples]


def assert_outputs(graph, samples, expected):
    """The compiled graph gives `expected`, which has a list of outputs for each list of inputs."""
    for outputs, wanted in zip(run_graph(graph, samples), expected, strict=True):
        for actual, array in zip(outputs, wanted, strict=True):
            np.testing.assert_array_equal(actual, array, strict=True)


def assert_exact(model, samples=None):
    """The compiled model gives TFLite Micro's outputs on the emulator."""
    oracle = Oracle(model)
    samples = samples or sample_inputs(oracle.graph)
    assert_outputs(oracle.graph, samples, [oracle.run(arrays) for arrays in samples])


def assert_lowering_exact(model, samples=None, *, fuse=True):
    """The lowered network gives TFLite Micro's outputs and intermediate tensors. Returns the network."""
    oracle = Oracle(model)
    network = lower(oracle.graph, fuse=fuse)
    results = {tensor for operator in oracle.graph.operators for tensor in operator.outputs}
    evaluation = None
    for arrays in samples or sample_inputs(oracle.graph):
        expected, evaluation = oracle.run(arrays), Evaluation(network, arrays, evaluation)
        for binding in network.tensors:
            if binding.tensor in results:
                name = binding.tensor.name
                actual, wanted = evaluation.value(binding).ravel(), oracle.tensor(name).ravel()
                np.testing.assert_array_equal(actual, wanted, name)
        for actual, wanted in zip(evaluation.outputs, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
    return network
