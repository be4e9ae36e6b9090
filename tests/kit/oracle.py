"""TFLite Micro's reference kernels, which give the expected value of every integer model."""

import numpy as np
from tflite_micro.python.tflite_micro import runtime

from litenpu.graph import Graph
from litenpu.importers import read_tflite
from tests.kit.writer import schema, write_tflite


class Oracle:
    """Runs a model, given as the bytes of a `.tflite` or as a `Graph`. Runs are consecutive steps."""

    def __init__(self, model):
        self.data = write_tflite(model) if isinstance(model, Graph) else model
        self.graph = read_tflite(self.data)
        subgraph = schema.Model.GetRootAs(self.data).Subgraphs(0)
        self._numbers = {}
        for index, operator in enumerate(self.graph.operators):
            table = subgraph.Operators(index)
            operands = (table.Inputs(n) for n in range(table.InputsLength()))
            variables = [
                number for number in operands if number >= 0 and subgraph.Tensors(number).IsVariable()
            ]
            numbers = [*(table.Outputs(n) for n in range(table.OutputsLength())), *variables]
            self._numbers |= {tensor.name: n for tensor, n in zip(operator.outputs, numbers, strict=False)}
        self.reset()

    def reset(self):
        """Start again. The interpreter's own reset would skip the initial values."""
        results = sum(tensor.nbytes for operator in self.graph.operators for tensor in operator.outputs)
        arena = (1 << 20) + 10 * results + sum(tensor.nbytes for tensor in self.graph.sources) * 10
        self._interpreter = runtime.Interpreter.from_bytes(
            self.data, arena_size=arena, intrepreter_config=runtime.InterpreterConfig.kPreserveAllTensors
        )

    def run(self, inputs):
        """The list of outputs for a list of inputs."""
        for position, array in enumerate(inputs):
            self._interpreter.set_input(np.ascontiguousarray(array), position)
        self._interpreter.invoke()
        return [np.array(self._interpreter.get_output(n)) for n in range(len(self.graph.outputs))]

    def tensor(self, name):
        """What an operator's output held in the last run."""
        return np.array(self._interpreter.GetTensor(self._numbers[name], 0)["tensor_data"])


def sample_inputs(graph, seed=0, count=3):
    """`count` lists of inputs: uniform noise, a mix of extremes, all lowest, all highest, then more noise."""
    rng = np.random.default_rng(seed)

    def sample(tensor, number):
        if tensor.dtype.kind == "f":
            return rng.normal(0, 1, tensor.shape).astype(tensor.dtype)
        if tensor.dtype.kind == "b":
            return rng.random(tensor.shape) < 0.5
        limits = np.iinfo(tensor.dtype)
        extremes = {1: [limits.min, limits.max], 2: [limits.min], 3: [limits.max]}
        if number in extremes:
            return rng.choice(extremes[number], tensor.shape).astype(tensor.dtype)
        return rng.integers(limits.min, limits.max, tensor.shape, tensor.dtype, endpoint=True)

    return [[sample(tensor, number) for tensor in graph.inputs] for number in range(count)]
