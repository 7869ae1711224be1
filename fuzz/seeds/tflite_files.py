"""The files that the TFLite adapter's tests write."""

import random
from collections.abc import Iterator
from importlib import import_module

import numpy as np


def seeds(most: int) -> Iterator[bytes]:
    programs, operators, quantized, recurrent, detection = (
        import_module(f"tests.tflite_adapter.{name}")
        for name in (
            "programs",
            "test_operators",
            "test_quantization",
            "test_recurrent",
            "test_detection",
        )
    )
    yield from (programs.growing_loop(), programs.conditional_update(), programs.composite())
    yield from (programs.accumulator(), detection.detector().build()[0])
    cases = [
        *operators.ELEMENTWISE,
        *operators.WINDOWS,
        *operators.MOVEMENT,
        *operators.INDEXING,
        *operators.WITHOUT_REFERENCE,
        *(case for dtype in (np.int8, np.uint8, np.int16) for case in quantized.cases_of(dtype)),
        *quantized.HYBRID,
        *recurrent.cases_of(recurrent.plain),
        *recurrent.cases_of(recurrent.narrow),
        recurrent.integer_lstm(2, normed=True, projected=True),
        recurrent.integer_svdf(np.int16),
    ]
    for case in random.Random(0).sample(cases, min(most, len(cases))):
        yield case.build()[0]
