"""Batch inference with Ray Data: `python examples/ray_batch.py`. It needs `ray[data]`.

The model is compiled once here. It reaches each of Ray's actors as a pickle, and is prepared again
for the machine that it lands on.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import numpy.typing as npt

import nnhal

Batch = dict[str, npt.NDArray[Any]]
ROWS, FEATURES, HIDDEN, CLASSES, ACTORS = 1000, 64, 256, 10, 2


class Predictor:
    def __init__(self, compiled: nnhal.CompiledModel) -> None:
        self.compiled = compiled

    def __call__(self, batch: Batch) -> Batch:
        return {
            "id": batch["id"],
            **self.compiled.run({"features": batch["features"]}),
            "device": np.full(len(batch["id"]), self.compiled.report.partitions[0].device),
            "process": np.full(len(batch["id"]), os.getpid()),
        }


@contextmanager
def local_ray() -> Iterator[Any]:
    """Ray on loopback, talking to no one else. On a cluster, call `ray.init()` instead."""
    # Ray reads both as it is imported. With no cluster, it does not probe for its own address.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        # Even with no dashboard and no statistics, that server asks the clouds' metadata addresses.
        # So does the search for TPUs.
        with mock.patch("ray._private.services.start_api_server", return_value=(None, None)):
            ray.init(
                address="local",
                num_cpus=ACTORS,
                num_gpus=0,
                resources={"TPU": 0},
                include_dashboard=False,
                object_store_memory=200 << 20,
                logging_level="error",
                _temp_dir=folder,
            )
        try:
            yield ray
        finally:
            ray.shutdown()


def classifier(first: npt.NDArray[Any], second: npt.NDArray[Any]) -> nnhal.Model:
    b = nnhal.Builder()
    features = b.input("features", "float32", [nnhal.Symbol("batch"), FEATURES])
    b.output("scores", b.linear(b.tanh(b.linear(features, first)), second))
    return b.build()


def main() -> None:
    normal = np.random.default_rng(0).standard_normal
    first = normal((HIDDEN, FEATURES), np.float32) / 8
    second, features = normal((CLASSES, HIDDEN), np.float32), normal((ROWS, FEATURES), np.float32)
    # Each actor has one core.
    compiled = nnhal.compile(classifier(first, second), options=nnhal.Options(threads=1))

    with local_ray() as ray:
        items = [{"id": index, "features": row} for index, row in enumerate(features)]
        predictions = ray.data.from_items(items, override_num_blocks=8).map_batches(
            Predictor,
            fn_constructor_args=(compiled,),
            batch_size=96,
            compute=ray.data.ActorPoolStrategy(size=ACTORS),
        )
        rows = sorted(predictions.take_all(), key=lambda row: row["id"])

    expected = np.tanh(features.astype(np.float64) @ first.T) @ second.T
    error = np.abs([row["scores"] for row in rows] - expected).max() / np.abs(expected).max()
    devices, actors = ({row[key] for row in rows} - {os.getpid()} for key in ("device", "process"))
    print(f"{len(rows)} rows on {', '.join(devices)} in {len(actors)} actors, error {error:.1e}")


if __name__ == "__main__":
    main()
