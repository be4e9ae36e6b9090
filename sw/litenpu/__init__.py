"""LiteNPU: an open neural network accelerator for LiteX.

with litenpu.connect("sim") as npu:  # or "emulator", or "lab-pc:1234"
    model = npu.load("kws.tflite")
    result = model.run(features)
print(result.outputs[0], result.cycles)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from litenpu.errors import DeviceError, InputError, LiteNPUError

if TYPE_CHECKING:
    from litenpu.client.api import NPU, Answer, Box, Camera, Model, Result, TensorInfo, connect
else:

    def __getattr__(name):
        """Import the API on first use, so that a LiteX target or `--help` does not load the compiler."""
        if name not in __all__:
            raise AttributeError(f"module 'litenpu' has no attribute {name!r}")
        return getattr(import_module("litenpu.client.api"), name)


__all__ = [
    "NPU",
    "Answer",
    "Box",
    "Camera",
    "DeviceError",
    "InputError",
    "LiteNPUError",
    "Model",
    "Result",
    "TensorInfo",
    "connect",
]
