"""The parameters of the firmware's CPU kernels: a header, then the tables that it mentions.

A distance is how far an element lies below the largest of its row. A multiplier and its shift round as
`Rounding.TWICE` does. L2_NORMALIZATION has one entry, which is the input's zero point.
"""

from litenpu.formats.layout import Field, Layout

CURVE_POINTS = 513
"""Points of a 16-bit function, 128 inputs apart, between which the int16 softmax interpolates."""

LEVEL_BITS = 30
"""LOG_SOFTMAX adds its two terms in this many bits, of which the top 8 or 16 count output steps."""

KERNEL = Layout(
    "kernel",
    24,
    (
        Field("depth", 32, "Elements in a row. Each row is reduced on its own."),
        Field("input_bytes", 32, "Size of an input element: 1 or 2."),
        Field("output_bytes", 32, "Size of an output element: 1 or 2, or for ARG_MAX 4 or 8."),
        Field("entries", 32, "int8: words that follow, with exp of each distance in Q0.31. The rest are 0."),
        Field("multiplier", 32, "int16: from a distance to a position. Curves of exp and 1/(1+x) follow."),
        Field("shift", 32, "int16: the shift of that multiplier."),
    ),
)

LOGARITHM = Layout(
    "logarithm",
    24,
    (
        Field("distance_multiplier", 32, "From a distance to its term."),
        Field("distance_shift", 32, "The shift of that multiplier."),
        Field("sum_multiplier", 32, "From the logarithm of the sum, in Q5.26, to its term."),
        Field("sum_shift", 32, "The shift of that multiplier."),
        Field("radius", 32, "A distance above this gives the lowest output."),
        Field("zero_point", 32, "The output for two terms of 0.", signed=True),
    ),
)
"""LOG_SOFTMAX has this between the header and the tables."""
