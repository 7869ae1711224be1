"""The models, and the calls that one thread makes. Every answer is checked against NumPy."""

import concurrent.futures
import random
from collections import Counter
from concurrent.futures import CancelledError

import numpy as np

import nnhal
from tests.hal.graphs import normal

WIDTH, WORDS = 48, 500
# More than a model keeps prepared.
MOST_ROWS = 40
TABLE, FIRST, SECOND = normal(WORDS, WIDTH), normal(96, WIDTH) / 7, normal(WIDTH, 96)
ANSWERS = np.tanh(TABLE.astype(float) @ FIRST.T) @ SECOND.T
MANNERS = ("run", "call", "buffers", "submit", "cancel", "deadline", "late submit", "bad index")


def network():
    b = nnhal.Builder()
    rows = b.gather(TABLE, b.input("words", "int64", ["rows"]), axis=0)
    b.output("y", b.linear(b.tanh(b.linear(rows, FIRST)), SECOND))
    return b.build()


def counter():
    b = nnhal.Builder()
    total = b.state("total", b.constant(np.zeros(1, np.int64)))
    step = b.gather(np.arange(WORDS), b.input("words", "int64", [1]), axis=0)
    b.update(total, after := b.add(total, step))
    b.output("y", after)
    return b.build()


def subjects():
    """Each one's model and options. The workers of those after `spared` are killed."""
    isolated = {"isolation": "process"}
    return {
        "local": (network(), {}),
        "spared": (network(), isolated),
        "high": (network(), isolated | {"priority": "high"}),
        "low": (network(), isolated | {"priority": "low", "preference": "throughput"}),
        "split": (network(), isolated | {"op_devices": {"Tanh": "reference"}}),
        "counter": (counter(), isolated),
    }


class Client:
    """`outcomes` counts pairs of a manner and how the call ended."""

    def __init__(self, seed, models):
        self.dice, self.total, self.outcomes = random.Random(seed), 0, Counter()
        self.models = models | {"counter": models["counter"].instance()}

    def call(self):
        dice = self.dice
        name, manner = dice.choice(list(self.models)), dice.choice(MANNERS)
        rows = dice.choice((1, 2, 8) * 5 + (300, dice.randint(1, MOST_ROWS), dice.randint(1, 999)))
        words = np.array(dice.choices(range(WORDS), k=1 if name == "counter" else rows))
        expected = self.total + words if name == "counter" else ANSWERS[words]
        if manner == "bad index":
            words[-1] = WORDS
        excuses = {
            nnhal.DriverError: name not in ("local", "spared"),
            nnhal.DeadlineExceededError: manner in ("deadline", "late submit"),
            nnhal.InvalidArgumentError: manner == "bad index",
            CancelledError: manner == "cancel",
        }
        try:
            found = self._make(self.models[name], manner, words, expected)
        except tuple(kind for kind, possible in excuses.items() if possible) as error:
            self.outcomes[manner, type(error).__name__] += 1
            return
        bound = 0 if name == "counter" else 1e-4 * np.abs(ANSWERS).max()
        right = found.shape == expected.shape and np.abs(found - expected).max() <= bound
        assert right and manner != "bad index", f"a wrong result from '{name}' in {manner}"
        # A call that fails must leave the state as it was.
        self.total += words[0] * (name == "counter")
        self.outcomes[manner, "right"] += 1

    def _make(self, model, manner, words, expected):
        inputs, deadline = {"words": words}, 10 ** self.dice.uniform(-4.5, -1)
        if manner == "call":
            return model(words)
        if manner == "buffers":
            buffer = np.full(expected.shape, -1, model.model.outputs[0].dtype)
            model.run(inputs, outputs={"y": buffer})
            return buffer
        if manner in ("run", "deadline", "bad index"):
            return model.run(inputs, deadline=deadline if manner == "deadline" else None)["y"]
        future = model.submit(inputs, deadline=deadline if manner == "late submit" else None)
        if manner == "cancel":
            concurrent.futures.wait([future], deadline / 20)
            future.cancel()
        return future.result()["y"]
