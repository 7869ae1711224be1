"""Cache entries of each kind: programs, partitions and tuning results."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import nnhal
from fuzz.seeds.models import models


def options(folder: Path) -> nnhal.Options:
    return nnhal.Options(
        devices=["cpu"],
        threads=1,
        cache_dir=folder,
        tuning_cache_dir=folder,
        tuning_mode=nnhal.TuningMode.HETEROGENEOUS,
        tuning_budget=0.001,
    )


def fill(folder: Path) -> list[tuple[nnhal.Model, Path]]:
    """Compiles each model with a cache of its own in `folder`, and lists the entries."""
    found = []
    for index, model in enumerate(models()):
        nnhal.compile(model, options=options(cache := folder / str(index))).close()
        found += [(model, entry) for entry in sorted(cache.iterdir())]
    return found


def seeds(most: int) -> Iterator[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        for index, (_, entry) in enumerate(fill(Path(folder))[:most]):
            yield bytes([index]) + entry.read_bytes()
