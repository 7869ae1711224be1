"""The `cpu` driver against the other runtimes, on quantized image classifiers."""

import numpy as np

import nnhal
from benchmarks import keras_models, quantized_models, runtimes
from benchmarks.bench import Bench, against

_PEERS = ("litert", "openvino")


def int8(bench: Bench) -> None:
    """int8 .tflite models against LiteRT and OpenVINO"""
    rows = []
    for name in bench.among(keras_models.APPLICATIONS):
        path = quantized_models.int8_file(name, bench.folder)
        (tensor,) = nnhal.convert(path).inputs
        assert tensor.quantization is not None
        pictures = tensor.quantization.quantize(keras_models.pictures(3), tensor.dtype)
        feeds = [{tensor.name: picture[None]} for picture in pictures]
        runners = {key: getattr(runtimes, key)(path, bench.threads) for key in ("nnhal", *_PEERS)}
        reference = runtimes.litert(path, 1, reference=True)
        expected = np.array([reference(feed)[0] for feed in feeds], int)
        errors = {
            key: float(np.abs([run(feed)[0] for feed in feeds] - expected).mean())
            for key, run in runners.items()
        }
        if errors["nnhal"] > 2 * errors["litert"] + 0.5 or not np.ptp(expected, axis=0).any():
            raise SystemExit(f"{name}: mean errors of {errors} steps, or a constant output")
        times = bench.time({**runners, "again": runners["litert"]}, feeds[0])
        rows.append(
            {
                "model": name,
                "nnhal, ms": times["nnhal"].p10,
                **against(times, _PEERS),
                "litert / itself": times["again"].p10 / times["litert"].p10,
                **{f"{key}'s error, steps": error for key, error in errors.items()},
            }
        )
    bench.show("int8", rows)
