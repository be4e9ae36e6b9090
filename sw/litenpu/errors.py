"""The errors that users see. Each message is one sentence with the cause and the remedy."""


class LiteNPUError(Exception):
    """Base of every error that LiteNPU raises on purpose."""


class InputError(LiteNPUError):
    """The call or a file is wrong. The command line exits with status 2."""


class DeviceError(LiteNPUError):
    """The device, the link or a tool failed. The command line exits with status 1."""
