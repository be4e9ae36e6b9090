"""Compares what LiteNPU makes of a model with the oracle."""

import numpy as np

from litenpu.compiler.lowering import lower
from tests.kit.evaluator import Evaluation
from tests.kit.oracle import Oracle, sample_inputs


def assert_lowering_exact(model, inputs=None, *, fuse=True):
    """The lowered network gives TFLite Micro's outputs and intermediate tensors. Returns the network."""
    oracle = Oracle(model)
    network = lower(oracle.graph, fuse=fuse)
    results = {tensor for operator in oracle.graph.operators for tensor in operator.outputs}
    for arrays in inputs or sample_inputs(oracle.graph):
        expected, evaluation = oracle.run(arrays), Evaluation(network, arrays)
        for binding in network.tensors:
            if binding.tensor in results:
                name = binding.tensor.name
                np.testing.assert_array_equal(
                    evaluation.value(binding).ravel(), oracle.tensor(name).ravel(), name
                )
        for actual, wanted in zip(evaluation.outputs, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
    return network
