"""Writes docs/operators.md from the records: `python -m litenpu.compiler.lowering.reference`."""

from collections.abc import Iterable

from litenpu.compiler.building.arrays import FEW_PIECES
from litenpu.compiler.building.builder import FEW_LAYERS, SMALL_STEPS
from litenpu.compiler.building.overflow import SUMS_FIT
from litenpu.compiler.building.scales import MODERATE_GAIN
from litenpu.compiler.lowering.admission import GENERAL_RULES
from litenpu.compiler.operators import OPERATORS
from litenpu.compiler.operators.sampling import CLOSE
from litenpu.compiler.rules import Rule
from litenpu.graph import MAX_OPERATORS, MAX_RANK, MAX_TENSOR_BYTES

_PAGE = """\
# Operators

<!-- Generated: python -m litenpu.compiler.lowering.reference > docs/operators.md -->

`litenpu check MODEL` applies the rules on this page to each operator of a model. Results equal those of
TensorFlow Lite Micro's reference kernels bit for bit, apart from the
[departures](#departures-from-tflite-micro). [Desktop TFLite gives other values](#comparing-with-tflite).

An operator runs in the **core**, in the firmware on the **cpu**, or on the **host**, or it is **folded** away
by the compiler. int16 is TFLite's 16x8 mode: int16 activations with int8 weights. With int8, a function of
one input is a table that the layer before it applies at no cost, unless something else reads that layer's
result. Pools and data movement pass values on unscaled, as in TFLite. Options have the names of TFLite's
schema, and any other is refused; `pad_value` is the compiler's own, for a folded PAD.
[Float parts and older files](float-parts.md) says what becomes of float operators, and of uint8 models.

Each row comes from the operator's record in `sw/litenpu/compiler/operators/`.

| operator | runs | types | options | limits | notes |
|---|---|---|---|---|---|
{operators}

## The function unit

`SOFTMAX`, `LOG_SOFTMAX`, `L2_NORMALIZATION`, `ARG_MAX` and `ARG_MIN` run in the core's
[function unit](commands.md#functions).
In two cases they run on the CPU, which is many times slower. `litenpu check --board BOARD` says where.

- The core has no such unit, like that of `ulx3s-25f`. It takes at least four lanes, and eight tables.
- A line of classes does not fit the core's memories. On `ulx3s` and `ecpix5`, that is one of over 32 KiB.

## Functions of one int16 tensor

A table of 65,536 results does not fit the core, so each takes one of three ways. All run in every core.

- **Arithmetic in the lanes**, for the clamps, `ABS`, `NEG`, `LEAKY_RELU` and `HARD_SWISH`.
- **A curve** that is straight between 513 points, as in TFLite, for `EXP`, `LOG`, `GELU`, `ELU`, `LOGISTIC`
  and `TANH`. It also serves a function with no integer form in TFLite, if it follows that to within {close}
  steps. The function unit takes one pass for it, and a core without one over a dozen.
- **The whole table as weights**, from which the array picks: for `SQRT`, and whatever jumps or is
  too steep for a curve. It takes up to 128 KiB of the image, and hundreds of cycles an element.

## Indices and truths

int32, int64 and bool tensors have no scale, and results wrap around as in C. The core
[computes them exactly](compiler.md#plain-integers), in a few passes for a sum or a comparison, a few dozen
for a division by one number, and hundreds for a division by a tensor. Where TFLite Micro lacks one of these
types, the result is LiteRT's.

## What is left

These are the rest of TFLite Micro's kernels. Any other operator that is not listed above is refused too.

| operator | why |
|---|---|
| A `WHILE` whose end depends on the input, or that keeps state | The core's program has no branches. |
| A convolution whose weights are a map | The compiler lays out kernels and their sums ahead. |
| `L2_POOL_2D` | It has no integer form. |
| `DYNAMIC_UPDATE_SLICE` and slices at a place that is not constant | No command takes an address from data. |
| `DECODE`, and compressed weights | They only pack a model. Use the file from before that step. |
| `ethos-u` | It holds another chip's commands. Use the file from before Vela. |
| `SignalWindow`, `SignalRfft` and the like | They are custom operators, which make a model's features. |

## Folded patterns

- An open batch dimension is taken as 1. The shape arithmetic that it leaves is computed by the compiler, as
  are these operators on constants:
  {shape_kinds}.
- A `FULLY_CONNECTED` whose weights are a map, and that has no bias, becomes a `BATCH_MATMUL`.
- A `WHILE` is unrolled, and an `IF` computes both branches and selects. `check` numbers the operators that
  result, and not the file's.
- `SPACE_TO_BATCH_ND` and `BATCH_TO_SPACE_ND` around a 1-D or 2-D convolution become its dilation.

## Limits of single operators

| | rule | remedy |
|---|---|---|
{limits}

## Limits of every operator

A model has at most {max_operators:,} operators, and a tensor at most {max_mib} MiB and {max_rank} dimensions.

| rule | remedy |
|---|---|
{general}

## Departures from TFLite Micro

Where TFLite Micro refuses an operator, aborts or is plainly wrong, LiteNPU computes it all the same.

| operator | case |
|---|---|
{departures}

## Comparing with TFLite

**Desktop TFLite (`tf.lite.Interpreter`, or LiteRT) differs from TFLite Micro, and so from LiteNPU.** Its
kernels round differently, and a difference of one step grows from layer to layer. With LiteRT's defaults, two
thirds of one int8 detector's output values differ, by up to 7, and deeper models can differ by far more. Even
its reference kernels round fully connected layers differently.

Compare with TFLite Micro itself, from `pip install tflite-micro`. Give both the same array of the input's own
type and shape, and not a picture, which each program resizes in its own way.

```sh
litenpu run model.tflite input.npy --target emulator --output out.npz
```

```python
import numpy as np
from tflite_micro.python.tflite_micro import runtime

micro = runtime.Interpreter.from_file("model.tflite", arena_size=64 << 20)
micro.set_input(np.load("input.npy"), 0)
micro.invoke()
np.testing.assert_array_equal(np.load("out.npz")["output_0"][0], micro.get_output(0))
```
"""


def _table(rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in rows)


def _cells(rule: Rule) -> list[str]:
    return [f"{text[0].upper()}{text[1:]}." for text in (rule.demand, rule.remedy)]


def operators_page() -> str:
    """The text of the page."""
    running = {kind: record for kind, record in OPERATORS.items() if record.lower or record.place == "host"}
    operators = [(f"`{kind}`", record) for kind, record in sorted(running.items())]
    rules = dict.fromkeys(rule for _, record in operators for rule in record.rules)
    numbers = {rule: number for number, rule in enumerate(rules, 1)}
    return _PAGE.format(
        operators=_table(
            (
                kind,
                s.place,
                ", ".join(s.types),
                ", ".join(f"`{name}`" for name in s.options),
                ", ".join(map(str, sorted(map(numbers.__getitem__, s.rules)))),
                s.note,
            )
            for kind, s in operators
        ),
        shape_kinds=", ".join(f"`{kind}`" for kind in sorted(OPERATORS) if OPERATORS[kind].folds),
        limits=_table((number, *_cells(rule)) for rule, number in numbers.items()),
        general=_table(
            map(_cells, (*GENERAL_RULES, SUMS_FIT, MODERATE_GAIN, FEW_PIECES, FEW_LAYERS, SMALL_STEPS))
        ),
        departures=_table((kind, record.departure) for kind, record in operators if record.departure),
        close=CLOSE,
        max_operators=MAX_OPERATORS,
        max_mib=MAX_TENSOR_BYTES >> 20,
        max_rank=MAX_RANK,
    )


if __name__ == "__main__":
    print(operators_page(), end="")
