"""The kinds of softmax that TFLite Micro has, each with the quantisation of its output."""

import pytest

each_softmax = pytest.mark.parametrize(
    ("kind", "dtype", "output"),
    [
        ("SOFTMAX", "int8", (1 / 256, -128, "int8")),
        ("SOFTMAX", "int8", (1 / 65536, -32768, "int16")),
        ("SOFTMAX", "int16", (1 / 32768, 0, "int16")),
        ("LOG_SOFTMAX", "int8", (1 / 16, 127, "int8")),
    ],
    ids=str,
)
