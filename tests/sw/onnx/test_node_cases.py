"""ONNX's own node tests, for every operator that we list: each case is close, or is refused by name."""

import copy
import random
import warnings
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, defs, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import litenpu
from litenpu import InputError
from litenpu.importers.onnx.constants import EVALUATED
from litenpu.importers.onnx.node import CONVERTERS
from litenpu.importers.onnx.support import OLDEST_OPSET
from litenpu.models import prepare_model, read_model
from litenpu.quantiser.floats import evaluate
from tests.sw.onnx.kit import assert_close, runtime

LISTED = sorted(EVALUATED | CONVERTERS.keys())

NEVER_RUN_ALONE = {
    *("Constant", "Shape", "Size", "DequantizeLinear", "QuantizeLinear", "DynamicQuantizeLinear"),
    *("ConvInteger", "MatMulInteger", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("IsNaN", "Not", "And", "Or", "Where"),
}
"""Their cases have no float result that depends on a float input."""

FINER_THAN_INT8 = {"test_logsoftmax_large_number", "test_softmax_large_number"}
"""Their inputs span 10,000 and differ by 1, which int8 cannot hold. They must be refused."""

ON_A_JUMP = {"test_round"}
"""Their inputs lie where the function jumps, and rounding them to int8 picks the side."""


@dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list
    expected: list

    def with_inputs(self, count):
        """The case with every input after the first `count` as an initialiser."""
        model = copy.deepcopy(self.model)
        for info, array in list(zip(model.graph.input, self.inputs, strict=True))[count:]:
            model.graph.initializer.append(numpy_helper.from_array(array, info.name))
        del model.graph.input[count:]
        return replace(self, model=model, inputs=self.inputs[:count])

    def in_float32(self):
        """The case with floats in place of doubles."""
        model = copy.deepcopy(self.model)
        for info in (*model.graph.input, *model.graph.output):
            if info.type.tensor_type.elem_type == TensorProto.DOUBLE:
                info.type.tensor_type.elem_type = TensorProto.FLOAT
        inputs, expected = (
            [narrow(each, np.float64) for each in part] for part in (self.inputs, self.expected)
        )
        return replace(self, model=model, inputs=inputs, expected=expected)

    def with_one_output(self):
        model = copy.deepcopy(self.model)
        del model.graph.output[1:]
        return replace(self, model=model, expected=self.expected[:1])

    def as_constants(self):
        """The case with no inputs of its own. Its results' shapes and values are joined to a new input."""
        model = self.with_inputs(0).model
        graph, parts = model.graph, ["probe"]
        graph.initializer.append(numpy_helper.from_array(np.array([-1]), "flat"))
        for name in [each.name for each in graph.output]:
            graph.node.append(helper.make_node("Shape", [name], [f"{name}/shape"]))
            graph.node.append(helper.make_node("Reshape", [name, "flat"], [f"{name}/values"]))
            for part in (f"{name}/shape", f"{name}/values"):
                graph.node.append(helper.make_node("Cast", [part], [f"{part}/float"], to=TensorProto.FLOAT))
                parts.append(f"{part}/float")
        graph.node.append(helper.make_node("Concat", parts, ["joined"], axis=0))
        graph.input.append(helper.make_tensor_value_info("probe", TensorProto.FLOAT, [1]))
        del graph.output[:]
        graph.output.append(helper.make_tensor_value_info("joined", TensorProto.FLOAT, [None]))
        probe = np.zeros(1, np.float32)
        with np.errstate(all="ignore"):
            results = [np.append(each.shape, each.astype(np.float32)) for each in self.expected]
            return Case(self.name, model, [probe], [np.concatenate([probe, *results], dtype=np.float32)])

    def in_older_opsets(self, path):
        """The case in each earlier version of its operator that ONNX Runtime runs, with its results."""
        kind, opset = self.model.graph.node[0].op_type, self.model.opset_import[0].version
        while (opset := defs.get_schema(kind, opset).since_version - 1) >= OLDEST_OPSET:
            if not defs.has(kind, opset):
                return
            case = self.in_opset(opset)
            onnx.save(case.model, path)
            try:
                onnx.checker.check_model(case.model, full_check=True)
                expected = runtime(path)(*case.inputs)
            except Exception:  # This version does not have the case's types or options.
                continue
            pairs = zip(expected, self.expected, strict=True)
            if all(
                a.dtype == b.dtype and np.sum(a != a) == np.sum(b != b) for a, b in pairs
            ):  # As many NaNs.
                yield replace(case, name=f"{self.name} in opset {opset}", expected=expected)

    def in_opset(self, opset):
        """The case under another opset, with its last input as an attribute if it was one then."""
        model, inputs = copy.deepcopy(self.model), list(self.inputs)
        model.opset_import[0].version, model.ir_version = opset, 10
        node = model.graph.node[0]
        formal = defs.get_schema(node.op_type, self.model.opset_import[0].version).inputs
        if len(node.input) == len(formal) == 2 and formal[1].name in ("axes", "split"):
            was_attribute = formal[1].name in defs.get_schema(node.op_type, opset).attributes
            if was_attribute and len(inputs) == 2 and inputs[1].size:
                node.attribute.append(helper.make_attribute(formal[1].name, inputs.pop().tolist()))
                del node.input[1], model.graph.input[1]
        return replace(self, model=model, inputs=inputs)


@pytest.fixture(scope="module")
def cases():
    """By operator, the cases of one node whose inputs and outputs are tensors."""
    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases()
    found = defaultdict(list)
    for case in collected:
        graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
        is_plain = all(each.type.HasField("tensor_type") for each in (*graph.input, *graph.output))
        if len(graph.node) == 1 and graph.node[0].op_type in LISTED and is_plain:
            opset = case.model.opset_import[0]
            opset.version = max(opset.version, OLDEST_OPSET)  # And, Or and their like have not changed since.
            found[graph.node[0].op_type].append(Case(case.name, case.model, arrays(inputs), arrays(outputs)))
    found["Einsum"] = [case.in_float32() for case in found["Einsum"]]
    found["LayerNormalization"] += [case.with_one_output() for case in found["LayerNormalization"]]
    return found


def narrow(array, dtype):
    """The array in float32, if it has this type."""
    return array.astype(np.float32) if array.dtype == dtype else array


def arrays(data):
    return [
        numpy_helper.to_array(each) if isinstance(each, TensorProto) else np.asarray(each) for each in data
    ]


def assert_names_its_cause(error, case):
    graph, message = case.model.graph, str(error)
    names = [node.op_type for node in graph.node] + [
        repr(each.name) for each in (*graph.input, *graph.output)
    ]
    assert "malformed" not in message
    assert any(name in message for name in names), message


def imports(case, path):
    """Whether the case is imported. If it is, the float graph gives its results."""
    onnx.save(case.model, path)
    try:
        graph = read_model(path).graph
    except InputError as error:
        assert_names_its_cause(error, case)
        return False
    if any(each.size == 0 for each in case.inputs):
        return False  # A batch of 0 is taken to be open, and an empty input is refused when it comes.
    values = evaluate(graph, [narrow(each, np.float16) for each in case.inputs])
    for tensor, expected in zip(graph.outputs, case.expected, strict=True):
        assert (tensor.shape, tensor.dtype) == (expected.shape, narrow(expected, np.float16).dtype)
        with np.errstate(over="ignore"):
            found = values[tensor].astype(expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-5)
    return True


def runs(case, path):
    """Whether the case runs on the emulator. If it does, it comes close."""
    if not imports(case, path) or not all(np.isfinite(each).all() for each in (*case.inputs, *case.expected)):
        return False
    samples = tuple(each[np.newaxis] for each in case.inputs)
    if case.name in FINER_THAN_INT8:
        with pytest.raises(InputError, match=r"SOFTMAX that makes 'y' would be \d+% wrong.*steps of 39.2"):
            prepare_model(path, samples, 8)
        return False
    with litenpu.connect("emulator") as npu:
        try:
            model = npu.load(path, calibrate=samples)
        except InputError as error:
            assert_names_its_cause(error, case)
            return False
        outputs, expected = model.run(*case.inputs).outputs, case.expected
        if case.name in ON_A_JUMP:
            below, above = (runtime(path)(case.inputs[0] + np.float32(step))[0] for step in (-0.02, 0.02))
            expected = [np.where(outputs[0] > (below + above) / 2, above, below)]
        # A GRU's state has steps of 1/128, and these cases use a tenth of its range.
        assert_close(outputs, expected, 0.05 if "_gru_" in case.name else 0.03)
    return True


def count(check, cases, path):
    """How many cases pass `check` rather than being refused."""
    passed, errors = 0, []
    for case in cases:
        try:
            passed += check(case, path)
        except Exception as error:
            error.add_note(f"In {case.name}, with {len(case.inputs)} computed inputs")
            errors.append(error)
    if errors:
        raise ExceptionGroup(f"{len(errors)} cases failed", errors)
    return passed


def forms(case):
    return [case.with_inputs(1), *([case] if len(case.inputs) > 1 else [])]


@pytest.mark.parametrize("kind", sorted(CONVERTERS))
def test_on_computed_values(kind, cases, tmp_path):
    imported = count(imports, (form for case in cases[kind] for form in forms(case)), tmp_path / "case.onnx")
    assert imported or kind in NEVER_RUN_ALONE


@pytest.mark.parametrize("kind", LISTED)
def test_on_constants(kind, cases, tmp_path):
    assert count(imports, (case.as_constants() for case in cases[kind]), tmp_path / "case.onnx")


@pytest.mark.parametrize(("step", "least"), [(10, 30), pytest.param(1, 280, marks=pytest.mark.full)])
def test_on_the_emulator(step, least, cases, tmp_path):
    every = [form for kind in sorted(CONVERTERS) for case in cases[kind] for form in forms(case)]
    assert count(runs, every[::step], tmp_path / "case.onnx") >= least


@pytest.mark.full
def test_in_older_opsets(cases, tmp_path):
    path = tmp_path / "case.onnx"
    older = [each for kind in LISTED for case in cases[kind] for each in case.in_older_opsets(path)]
    assert count(imports, (form for case in older for form in forms(case)), path) >= 500
    assert count(imports, (case.as_constants() for case in older), path) >= 1100


@np.errstate(all="ignore")
def spoilt(case, rng):
    """The case's model with one odd attribute, constant, input shape or missing operand."""
    model = case.with_inputs(rng.choice((0, 1, 1, 1, len(case.inputs)))).model
    graph, odd = model.graph, rng.choice((-9, -2, -1, 0, 1, 2, 3, 5, 1 << 31, 1 << 62))
    node, harm = graph.node[0], rng.randrange(4)
    formal = defs.get_schema(node.op_type, model.opset_import[0].version).attributes
    if harm == 0 and formal:
        name = rng.choice(sorted(formal))
        values = {"INT": odd, "FLOAT": float(odd), "INTS": [1] * rng.randrange(5) + [odd]}
        kept = [each for each in node.attribute if each.name != name]
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute(name, values.get(formal[name].type.name, "x"))])
    elif harm <= 1 and graph.initializer:
        tensor = rng.choice(graph.initializer)
        flat = (array := numpy_helper.to_array(tensor)).ravel()
        changed = np.append(flat[:-1], np.array(odd).astype(array.dtype))
        choices = (
            flat,
            flat[1:],
            flat[:0],
            array[np.newaxis],
            flat.astype(np.int64),
            *[np.resize(changed, array.shape)] * 3,
        )
        tensor.CopyFrom(numpy_helper.from_array(rng.choice(choices), tensor.name))
    elif harm <= 2 and graph.input:
        sizes = rng.choice(graph.input).type.tensor_type.shape.dim
        del sizes[rng.randrange(len(sizes) + 1) :]
        sizes.add().dim_value = rng.choice((1, 2, 3, 7))
    elif node.input:
        node.input[rng.randrange(len(node.input))] = rng.choice(("", *node.input))
    return model


def is_refused(model, path):
    onnx.save(model, path)
    try:
        read_model(path)
    except InputError:
        return True
    return False


def float_cases(cases):
    every = (case for kind in sorted(CONVERTERS) for case in cases[kind])
    return [
        case
        for case in every
        if all(each.dtype.name in ("float32", "int64", "uint8", "int8", "bool") for each in case.inputs)
    ]


@pytest.mark.filterwarnings("ignore:Mean of empty slice")  # From onnx.reference, whose answer is then NaN.
@pytest.mark.parametrize("rounds", [1, pytest.param(30, marks=pytest.mark.full)])
def test_an_odd_node_is_imported_or_refused(rounds, cases, tmp_path):
    rng = random.Random(rounds)
    refused = [is_refused(spoilt(case, rng), tmp_path / "case.onnx") for case in float_cases(cases) * rounds]
    assert 0.5 < np.mean(refused) < 0.95
