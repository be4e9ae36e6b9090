"""The errors that the job server's replies stand for."""

from types import SimpleNamespace

from litenpu.errors import DeviceError, InputError, LiteNPUError
from litenpu.formats.commands import Fault
from litenpu.formats.protocol import MEANINGS, Status, explain
from litenpu.link.bus import LinkError


class Breakdown(DeviceError):
    """The device's own report that its core or its DRAM has failed, for that `cause`, in that `step`."""

    def __init__(self, message: str, cause: str, step: int = 0) -> None:
        super().__init__(message)
        self.cause, self.step = cause, step


def refusal(status: Status) -> InputError:
    return InputError(f"The device cannot do this, because {explain(status)}.")


def failure(reply: SimpleNamespace) -> LiteNPUError | LinkError:
    """The error for a reply's status. What damage on the link would explain is a `LinkError`."""
    if reply.status == Status.CORE_FAULT:
        fault = Fault(reply.detail)
        remedy = "check the DRAM, or compile" if fault is Fault.WATCHDOG else "compile"
        place = f"command {reply.value} of step {reply.step}"
        message = f"The core stopped with {fault.name} at {place}: {remedy} the model again."
        return Breakdown(message, f"the core stopped with {fault.name}", reply.step)
    if reply.status in (Status.DRAM_FAILED, Status.TIMEOUT, Status.KERNEL_FAILED):
        cause, message = MEANINGS[reply.status], f"On the device, {explain(reply.status)}."
        return Breakdown(message, cause) if reply.status == Status.DRAM_FAILED else DeviceError(message)
    if reply.status in (Status.NO_ROOM, Status.OUT_OF_RANGE):
        return refusal(Status(reply.status))
    return LinkError(MEANINGS.get(reply.status, "the reply has an unknown status"))
