from tests.mutations.mutation import Mutation

_OPERATORS = "sw/litenpu/compiler/operators"
_BUILDING = "sw/litenpu/compiler/building"
_LOWERING = "sw/litenpu/compiler/lowering"
_PLANNING = "sw/litenpu/compiler/planning"
_TESTS = "tests/sw/lowering"
_COMPILED = f"{_TESTS}/test_random.py::test_compiled_graphs"
_BOUNDARIES = f"{_TESTS}/test_convolution.py::test_biases_on_rounding_boundaries"

MUTATIONS = [
    Mutation(
        "the gain is formed in single precision",
        f"{_OPERATORS}/convolution.py",
        "source.scale * np.array(parameters.scales)",
        "np.float32(source.scale * np.array(parameters.scales)).astype(float)",
        _BOUNDARIES,
    ),
    Mutation(
        "the int16 multiplier is not rounded",
        f"{_BUILDING}/scales.py",
        "multiplier + (1 << 15) >> 16",
        "multiplier >> 16",
        _BOUNDARIES,
    ),
    Mutation(
        "odd SAME padding goes before the map",
        f"{_OPERATORS}/windows.py",
        "total // 2, total - total // 2",
        "total - total // 2, total // 2",
        f"{_TESTS}/test_random.py::test_layers",
    ),
    Mutation(
        "a folded PAD holds zeros",
        "sw/litenpu/compiler/passes/padding.py",
        '"pad_value": pad.output.zero_point',
        '"pad_value": 0',
        f"{_TESTS}/test_passes.py::test_a_pad_joins_the_window",
    ),
    Mutation(
        "an average rounds ties up",
        f"{_BUILDING}/averages.py",
        "if divisor % 2 else divisor)",
        "if divisor % 2 else 0)",
        f"{_TESTS}/test_pooling.py::test_the_reciprocal_divides_every_int8_sum_of_a_window",
    ),
    Mutation(
        "a table is fused past a second reader",
        f"{_LOWERING}/copies.py",
        "(others and not (shared and self._may_share(min(writers), position, copy)))",
        "False",
        "tests/sw/planning/test_branches.py::test_a_table_stays_apart_from_a_producer_with_another_reader",
    ),
    Mutation(
        "a sum may overflow",
        f"{_BUILDING}/overflow.py",
        "(high * gain).max() < 2**31",
        "(high * gain).max() < 2**32",
        f"{_TESTS}/test_refusals.py::test_refusal",
    ),
    Mutation(
        "the low byte of an int16 is signed",
        f"{_PLANNING}/steps.py",
        "r._replace(unsigned=True)",
        "r",
        _COMPILED,
    ),
    Mutation(
        "the shared multiplier's term is taken off once for int16",
        "sw/litenpu/compiler/emission/packing.py",
        "bias - (uses * pairs",
        "bias - (pairs",
        _COMPILED,
    ),
    Mutation(
        "a buffer is freed before its last reader",
        f"{_PLANNING}/placement.py",
        "range(birth, index + 1)",
        "range(birth, index + (buffer is group.layers[-1].writes))",
        "tests/sw/planning/test_random.py::test_random_graph",
    ),
    Mutation(
        "a cascade's ring is a row short",
        f"{_PLANNING}/cascades/rounds.py",
        "(after - 1) * use.step + 1, 0)",
        "(after - 1) * use.step + (after < 3), 0)",
        "tests/sw/planning/test_cascades.py::test_random_chain",
    ),
    Mutation(
        "the emulator's lanes round once",
        "sw/litenpu/emulator/output_stage.py",
        "half - nudge, half + nudge",
        "half, half",
        _COMPILED,
    ),
    Mutation(
        "a softmax's last product is rounded once",
        f"{_OPERATORS}/functions.py",
        '"shift_by": length, "twice": True',
        '"shift_by": length',
        f"{_TESTS}/test_classifiers.py::test_kernels_equal_tflite_micro",
    ),
    Mutation(
        "the emulator's arg max is unsigned",
        "sw/litenpu/emulator/kernels.py",
        "rows.argmax(axis=1)",
        "(rows & 0xFFFF).argmax(axis=1)",
        f"{_TESTS}/test_classifiers.py::test_arg_max_is_signed_and_takes_the_first",
    ),
]
