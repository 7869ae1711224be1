"""Runs a model's Python code and its traced graph, and refuses the graph if they differ.

Code sees None for a symbolic size while it is traced, can tell that it is not run eagerly, and can
depend on what tracing does not record, such as a Python counter.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from nnhal import Model, UnsupportedError
from nnhal.adapter import (
    Array,
    Disturbance,
    Expr,
    Snapshot,
    difference,
    is_cheap,
    is_float,
    keeping_random_state,
)
from nnhal_tensorflow.translation.assembly import Input

# Sample sizes by axis. They differ, so that code which mixes two axes up gives other results. The
# later ones are for networks that shrink their input.
_SAMPLE_SIZES = ((2, 5, 3, 4), (2, 64, 32, 8), (1, 96, 128, 8))
# An operator takes some milliseconds, however small its tensors are. The lower limit is for stock
# layers with only the batch size unknown, which is how `predict` traces them for everyone.
_MOST_OPERATORS, _MOST_ROUTINE_OPERATORS = 600, 100


@dataclass(frozen=True)
class Traced:
    """`run` calls the source on a tensor for each input, and `concrete` is its trace."""

    run: Callable[..., list[Any]]
    concrete: Any
    message: Any
    inputs: Sequence[Input]
    examples: Sequence[Any]


def verify(model: Model, traced: Traced, roots: Sequence[Any], stock: bool) -> None:
    """`roots` lead to the Python objects that the source's code can change.

    A `stock` model has only layers of Keras's own.
    """
    routine = stock and all(isinstance(n, int) for x in traced.inputs for n in x.shape[1:])
    if len(model.ops) > (_MOST_ROUTINE_OPERATORS if routine else _MOST_OPERATORS):
        return
    message = traced.message
    bodies = [message.node, *(function.node_def for function in message.library.function)]
    if not all(map(_is_harmless, bodies)):
        return
    writes = any("Assign" in x.op or "ResourceScatter" in x.op for body in bodies for x in body)
    variables = [x for x in traced.concrete.variables if writes or not x.trainable]
    with warnings.catch_warnings(action="ignore"), keeping_random_state():
        for arrays in _samples(model, traced.inputs, traced.examples):
            if _Comparison(traced, roots, variables, arrays).made(model):
                return


def _is_harmless(nodes: Sequence[Any]) -> bool:
    """Whether running them prints nothing, draws no random number, and ends on any input."""
    unlimited = {x.name for x in nodes if x.op == "Const" and -1 in x.attr["value"].tensor.int_val}
    return not any(
        "Print" in x.op
        or any(word in x.op for word in ("Random", "Multinomial", "TruncatedNormal"))
        # The second input is the greatest number of rounds. `vectorized_map` counts its own.
        or ("While" in x.op and x.input[1].split(":")[0] in unlimited and "pfor/" not in x.name)
        for x in nodes
    )


def _samples(
    model: Model, inputs: Sequence[Input], examples: Sequence[Any]
) -> Iterator[list[Array]]:
    """Inputs that are cheap to run on: the examples, then made-up ones."""
    axes = [(i, dim) for x in inputs for i, dim in enumerate(x.shape) if isinstance(dim, Expr)]
    symbols = [(axis, symbol) for axis, dim in axes for symbol in dim.symbols]
    given = [None if x is None or isinstance(x, tf.TensorSpec) else x for x in examples]
    choices = [
        {
            s.name: min(max(by_axis[min(axis, 3)], s.min or 0), s.max or np.iinfo(int).max)
            for axis, s in symbols
        }
        for by_axis in _SAMPLE_SIZES
    ]
    if all(x is not None for x in given):
        sizes = {s.name: choices[0][s.name] if s.example is None else s.example for _, s in symbols}
        if is_cheap(model, sizes):
            yield [np.asarray(x, each.dtype) for x, each in zip(given, inputs, strict=True)]
    generator = np.random.default_rng(0)
    for sizes in choices if symbols else choices[:1]:
        if is_cheap(model, sizes):
            yield [_made_up(generator, x, sizes) for x in inputs]


def _made_up(generator: np.random.Generator, wanted: Input, sizes: dict[str, int]) -> Array:
    """Its numbers suit an index, a mask and a logarithm alike."""
    shape = [dim.evaluate(sizes) if isinstance(dim, Expr) else dim for dim in wanted.shape]
    floats = is_float(wanted.dtype)
    return np.asarray(
        generator.uniform(0.1, 1, shape) if floats else generator.integers(2, size=shape),
        wanted.dtype,
    )


class _Comparison:
    def __init__(
        self, traced: Traced, roots: Sequence[Any], variables: Sequence[Any], arrays: list[Array]
    ) -> None:
        self._traced, self._roots, self._variables, self._arrays = traced, roots, variables, arrays
        self._calls = 1

    def made(self, model: Model) -> bool:
        """False if a side fails on these inputs."""
        expected = self._source()
        actual = None if expected is None else self._graph()
        if expected is None or actual is None:
            return False
        if found := difference([x.name for x in model.outputs], expected, actual, self._graph):
            raise UnsupportedError(
                f"the graph that TensorFlow traced is not what the model computes: {found}, on "
                f"{'a second call with ' * (self._calls > 1)}inputs of the shapes "
                f"{[x.shape for x in self._arrays]}. Look for code that reads a size which is None "
                "while it is traced, that asks whether it runs eagerly, or that changes a Python "
                "value. An example with dynamic_shapes={} fixes all sizes."
            )
        return True

    def _source(self) -> list[Array] | None:
        def call() -> list[Any]:
            return self._traced.run(*map(tf.constant, self._arrays))

        layers = (tf.Module, getattr(sys.modules.get("keras"), "Layer", tf.Module))
        before = Snapshot(self._roots, closed=["keras", "tensorflow", "tf_keras"], layers=layers)
        try:
            with self._keeping_variables():
                results = call()
                # What the call has changed in Python, the next one may read.
                self._calls = 2 if before.changed else 1
                return [x.numpy() for x in (call() if self._calls > 1 else results)]
        except Exception:
            return None
        finally:
            before.restore()

    def _graph(self, disturb: Disturbance | None = None) -> list[Array] | None:
        concrete, arrays = self._traced.concrete, self._arrays
        captured = concrete.captured_inputs
        try:
            if disturb:
                arrays = [disturb(x) if is_float(x.dtype) else x for x in arrays]
                floats = (x for x in concrete.variables if x.dtype.is_floating)
                copies = {id(x.handle): tf.Variable(disturb(np.asarray(x))) for x in floats}
                concrete.set_external_captures(
                    [copies[id(x)].handle if id(x) in copies else x for x in captured]
                )
            with self._keeping_variables():
                for _ in range(self._calls):
                    results = concrete(*map(tf.constant, arrays))
            return [x.numpy() for x in results]
        except Exception:
            return None
        finally:
            concrete.set_external_captures(captured)

    @contextmanager
    def _keeping_variables(self) -> Iterator[None]:
        """Reading a variable copies nothing until it is written to."""
        contents = [variable.read_value() for variable in self._variables]
        try:
            yield
        finally:
            for variable, content in zip(self._variables, contents, strict=True):
                variable.assign(content)
