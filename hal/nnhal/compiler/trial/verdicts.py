"""Leaves a model only those default accelerators that are certified, or have won a trial."""

import sys
from contextlib import suppress

import numpy as np

from nnhal.compiler.cache import keys
from nnhal.compiler.cache.folder import Folder
from nnhal.compiler.options import Isolation, TuningMode
from nnhal.compiler.report import Verdict
from nnhal.compiler.selection import Selection
from nnhal.compiler.trial.comparison import try_device
from nnhal.compiler.trial.worker import request_for, try_in_worker
from nnhal.driver.access import OpenDevice
from nnhal.errors import DeviceUnavailableError
from nnhal.model.file import Attachment
from nnhal.model.model import Model, digest_of, network_of
from nnhal.progress import progress


def hold_trials(model: Model, selection: Selection, notes: list[str]) -> dict[str, Verdict]:
    """Takes those that lose out of `selection.order`."""
    options = selection.options
    path = options.tuning_cache_dir or options.cache_dir
    folder = Folder(path, notes) if path else None
    verdicts = {
        device.info.name: _verdict(model, selection, device, folder)
        for device in selection.order
        if device.info.name in selection.unnamed and device.info.name not in selection.permits
    }
    # Two that each beat `cpu` have not been tried together, with the copies between them.
    times = {n: v.milliseconds for n, v in verdicts.items() if v.used and v.milliseconds}
    fastest, *beaten = sorted(times, key=times.__getitem__) or [""]
    for name in beaten:
        reason = f"it takes {times[name]:.3g} ms against {times[fastest]:.3g} ms on {fastest}"
        verdicts[name] = verdicts[name].model_copy(update={"outcome": "slower", "reason": reason})
    for name, verdict in verdicts.items():
        if not verdict.used:
            selection.leave_out(name, f"{verdict}; name it in `devices` to use it anyway")
    return verdicts


def _verdict(
    model: Model, selection: Selection, device: OpenDevice, folder: Folder | None
) -> Verdict:
    if folder is None:
        return _try(model, selection, device.info.name)
    options = selection.options
    key = {
        **keys.placement_key(selection, selection.order),
        "device on trial": device.info.name,
        "custom operators": keys.custom_builds(network_of(model).graph),
        "options": [
            options.tuning_budget,
            options.tuning_mode is TuningMode.HETEROGENEOUS,
            options.preference,
            options.isolation,
        ],
    }
    entry = ("trial", digest_of(model), key)
    if found := folder.get(*entry, lambda stored: _parse(stored[0])):
        return found
    verdict = _try(model, selection, device.info.name)
    if verdict.outcome != "unavailable":
        data = np.frombuffer(verdict.model_dump_json().encode(), np.uint8)
        folder.put(*entry, [Attachment.of(data)])
    return verdict


def _parse(stored: Attachment) -> Verdict:
    verdict = Verdict.model_validate_json(stored.checked().tobytes())
    return verdict.model_copy(update={"cached": True})


def _try(model: Model, selection: Selection, name: str) -> Verdict:
    """In this process only if the drivers are isolated anyway, or no worker can have them."""
    options, request = selection.options, None
    with progress(f"trying {name}") as show:
        if sys.platform == "linux" and options.isolation is Isolation.NONE:
            with suppress(DeviceUnavailableError):
                request = request_for(model, options, name)
        if request is None:
            return try_device(model, options, name, show)
        return try_in_worker(request, options.tuning_budget, show)
