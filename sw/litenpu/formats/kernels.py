"""The parameters of the firmware's CPU kernels: a header, then the tables that it mentions."""

from litenpu.formats.layout import Field, Layout

CURVE_POINTS = 513
"""Points of a 16-bit function, 128 inputs apart, between which the int16 softmax interpolates."""

KERNEL = Layout(
    "kernel",
    24,
    (
        Field("depth", 32, "Elements in a row. Each row is reduced on its own."),
        Field("input_bytes", 32, "Size of an input element: 1 or 2."),
        Field("output_bytes", 32, "Size of an output element: 1 or 2 for SOFTMAX, 4 or 8 for ARG_MAX."),
        Field("entries", 32, "int8 SOFTMAX: words that follow. Word d is exp(-d) in Q0.31; the rest are 0."),
        Field("multiplier", 32, "int16 SOFTMAX: scales a difference. Curves of exp(x) and 1/(1+x) follow."),
        Field("shift", 32, "int16 SOFTMAX: the right shift that goes with it, as for `Rounding.TWICE`."),
    ),
)
