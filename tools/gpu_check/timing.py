"""Holds three models on a device to the reference, and times them beside PyTorch on that device."""

import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import numpy as np

import nnhal
from nnhal.driver import Array, OpenDevice
from tools.gpu_check import models
from tools.gpu_check.models import Feed

_TOLERANCE, _SECONDS_EACH, _PROMPT = 1e-4, 4, 32
_Runner = Callable[[Feed], Array]


def _torch_device(name: str) -> str | None:
    """What PyTorch calls the same hardware, if it is installed and has it."""
    if not find_spec("torch"):
        return None
    import torch

    info = OpenDevice(name).info
    for kind in ("cuda", "xpu"):
        backend = getattr(torch, kind)
        for index in range(backend.device_count() if backend.is_available() else 0):
            if backend.get_device_name(index) in info.description:
                return f"{kind}:{index}"
    return "cpu" if info.kind == "cpu" else None


def _on(device: str, model: nnhal.Model) -> _Runner:
    compiled = nnhal.compile(model, options=nnhal.Options(devices=[device], fallback=False))
    if (used := {partition.device for partition in compiled.report.partitions}) != {device}:
        raise RuntimeError(f"the model was placed on {used}")

    def run(feed: Feed) -> Array:
        if "length" in feed:
            compiled.set_state({"length": feed["length"]})
        (output,) = compiled.run({x.name: feed[x.name] for x in model.inputs}).values()
        return np.asarray(output)

    return run


def _subjects() -> Iterator[tuple[nnhal.Model, Callable[[], nnhal.Model], dict[str, Feed]]]:
    """A model, the same for PyTorch, and the calls to time, which are made in this order."""
    for title, build in (("ResNet-50", models.resnet50), ("MiniLM, 128 tokens", models.minilm)):
        model, feed = build()
        yield model, lambda model=model: model, {title: feed}  # type: ignore[misc]
    calls = {f"decoder, a prompt of {_PROMPT}": (0, _PROMPT), "decoder, one token": (_PROMPT, 1)}
    feeds = {
        title: models.decoder_feed(first, count) | {"length": np.array(first)}
        for title, (first, count) in calls.items()
    }
    yield models.decoder(stateful=True), lambda: models.decoder(stateful=False), feeds


def _milliseconds(runners: list[_Runner], feed: Feed) -> list[float]:
    """The 10th percentile of each, in turns, with the copies of inputs and outputs."""
    times: list[list[float]] = [[] for _ in runners]
    end = time.monotonic() + _SECONDS_EACH
    while len(times[0]) < 2 or time.monotonic() < end:
        for run, own in zip(runners, times, strict=True):
            start = time.perf_counter()
            run(feed)
            own.append(time.perf_counter() - start)
    return [1e3 * float(np.percentile(own, 10)) for own in times]


def main(device: str) -> int:
    peer, right = _torch_device(device), True
    beside = f"PyTorch on {peer}" if peer else "  (no PyTorch for this device)"
    print(f"\n{'ms, and the error':26}{device:>20}{beside:>22}", flush=True)
    for model, for_peer, feeds in _subjects():
        reference, runners = _on("reference", model), [_on(device, model)]
        if peer:
            from tools.gpu_check.eager import Eager

            runners.append(Eager(for_peer(), peer))
        for title, feed in feeds.items():
            expected = reference(feed)
            errors = [
                np.abs(run(feed) - expected).max() / np.abs(expected).max() for run in runners
            ]
            passed = bool(errors[0] <= _TOLERANCE and np.ptp(expected) > 0)
            figures = zip(_milliseconds(runners, feed), errors, strict=True)
            cells = "".join(f"{ms:12.2f}{error:9.0e}" for ms, error in figures)
            print(f"{title:26}{cells}{'' if passed else '  WRONG'}", flush=True)
            right &= passed
    return int(not right)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
