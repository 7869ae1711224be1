"""Saves small models on this machine, and checks what another build's `nnhal-run` makes of them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import nnhal
from fuzz.seeds.models import models
from tests.c_api.networks import layers


@dataclass
class Saved:
    path: Path
    prepared: bool
    flags: list[str]
    expected: list[np.ndarray]


def _draw(tensor, random):
    shape = [5 if isinstance(dim, str) else dim for dim in tensor.shape]
    return (random.normal(size=shape) * (20 if tensor.quantization else 1)).astype(tensor.dtype)


def save_all(folder):
    random, saved = np.random.default_rng(0), []
    for index, model in enumerate([layers(), *models()]):
        feed, flags = {tensor.name: _draw(tensor, random) for tensor in model.inputs}, []
        for name, array in feed.items():
            np.save(path := folder / f"{index}-{name}.npy", array)
            flags += ["--input", f"{name}={path}"]
        with nnhal.compile(model, options=nnhal.Options(devices=["cpu"])) as compiled:
            expected = list(compiled.instance().run(feed).values())
            assert any(len(np.unique(array)) > 1 for array in expected)
            for prepared in [False] if index else [False, True]:
                compiled.save(path := folder / f"mödel-{index}-{prepared}.nnhal", prepared=prepared)
                saved.append(Saved(path, prepared, flags, expected))
    return saved


def _check(saved, processor, program, folder):
    flags = ["--output", folder, "--threads=2", "--runs=2", "--json"]
    if saved.prepared:
        flags += ["--cache-dir", folder / "cache"]
    finished = processor.run(program, saved.path, *saved.flags, *flags)
    assert finished.returncode == 0, f"status {finished.returncode}: {finished.stderr}"
    report = json.loads(finished.stdout)["report"]
    assert {part["device"] for part in report["partitions"]} == {"cpu"}, report
    for index, wanted in enumerate(saved.expected):
        found = np.load(path := folder / f"{index}.npy")
        path.unlink()
        floats = wanted.dtype.kind == "f"
        tolerance = 1e-4 * np.abs(wanted).max(initial=0) if floats else 0
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance, strict=True)
    return report["cache"]


def run_all(saved, processor, program):
    """Prints each failure and a total, and gives whether all passed."""
    failures = 0
    for model in saved:
        folder = model.path.parent / processor.label
        try:
            cache = _check(model, processor, program, folder)
            if model.prepared:
                # Another build's partitions are prepared anew, and then found in the cache.
                caches = cache, _check(model, processor, program, folder)
                assert caches == ("miss", "hit"), caches
        except AssertionError as problem:
            print(f"FAILED {model.path.name}, {processor.label}: {problem}")
            failures += 1
    print(f"nnhal-run, {processor.label}: {len(saved) - failures} passed, {failures} failed")
    return not failures
