"""How much of a device one request of a model takes."""

from nnhal.compiler.options import Preference, Priority
from nnhal.compiler.selection import Selection
from nnhal.driver.access import OpenDevice
from nnhal.scheduling.scheduler import Claim, Scheduler, scheduler_of

LEVELS = {Priority.LOW: -1, Priority.MEDIUM: 0, Priority.HIGH: 1}
# Enough requests to keep an accelerator busy while others copy their tensors.
_STREAMS = 4


def claim_on(selection: Selection, device: OpenDevice) -> Claim:
    on_cores, name = device.info.kind == "cpu", device.info.name
    if selection.options.preference is Preference.THROUGHPUT:
        share = 1 / (max(selection.cores, 2) if on_cores else _STREAMS)
    else:
        share = selection.threads / selection.cores if on_cores else 1
    return Claim(scheduler_of(name), share, selection.traits[name].interruptible)


def new_line(selection: Selection) -> Claim:
    """Bounds the submitted requests that are under way, each of which needs a thread."""
    return Claim(Scheduler(), 1 / (2 * max(selection.cores, _STREAMS)))
