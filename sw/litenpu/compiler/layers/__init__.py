"""The compiler's second form: exact integer arithmetic on strided views, for a core of any size."""

from litenpu.compiler.layers.function import Function, Operation
from litenpu.compiler.layers.layer import Layer, Reduction, Scale, Window
from litenpu.compiler.layers.network import Binding, Carry, CpuKernel, Network
from litenpu.compiler.layers.views import Buffer, View, X, Y, on_axis

__all__ = [
    "Binding",
    "Buffer",
    "Carry",
    "CpuKernel",
    "Function",
    "Layer",
    "Network",
    "Operation",
    "Reduction",
    "Scale",
    "View",
    "Window",
    "X",
    "Y",
    "on_axis",
]
