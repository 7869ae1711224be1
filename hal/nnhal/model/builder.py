"""The public builder: a model's inputs, outputs and states around its operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from nnhal.errors import InvalidModelError
from nnhal.graph.attributes import as_dim
from nnhal.graph.dims import Dim, Symbol
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.types import Array, Quantization, TensorType, as_dtype
from nnhal.model import structure as structures
from nnhal.model.generator import RANDOM_STATE, RandomMethods
from nnhal.model.model import Model
from nnhal.model.network import Network
from nnhal.model.structure import Caller, Slot


class Builder(RandomMethods):
    """Builds a model operator by operator. Each operator has a method, such as `conv` or `mat_mul`.

    >>> b = Builder()
    >>> x = b.input("x", "float32", ["batch", 4])
    >>> b.output("y", b.softmax(b.mul(x, 2), axis=-1))
    >>> model = b.build()
    """

    def __init__(self) -> None:
        super().__init__()
        self._inputs: list[tuple[str, Value]] = []
        self._outputs: list[tuple[str, Value]] = []
        self._states: dict[str, Value] = {}
        self._updates: dict[Value, Value] = {}

    def input(
        self,
        name: str,
        dtype: npt.DTypeLike,
        shape: Sequence[Dim | str],
        quantization: Quantization | None = None,
    ) -> Value:
        """Adds an input. A string in `shape` names a symbolic size; a `Symbol` also bounds it."""
        try:
            sizes = tuple(Symbol(dim) if isinstance(dim, str) else as_dim(dim) for dim in shape)
        except (TypeError, ValueError):
            raise InvalidModelError(f"input '{name}': {shape} is not a list of sizes") from None
        value = Value(TensorType(as_dtype(dtype), sizes, quantization))
        self._inputs.append((name, value))
        return value

    def output(self, name: str, value: Value | Array) -> None:
        self._outputs.append((name, self._tensor(value, f"output '{name}'")))

    def state(self, name: str, initial: Value | Array, shape: Sequence[Dim] | None = None) -> Value:
        """A tensor that lasts between runs: the constant `initial` at first, then its `update`.

        With a `shape` that has sizes of the inputs, it grows: a run first fills it up to that shape
        with zeros, at the end of each axis. A run whose shape is smaller is an invalid argument.
        """
        if name == RANDOM_STATE:
            raise InvalidModelError(f"the state '{name}' is kept for random numbers")
        if name in self._states:
            raise InvalidModelError(f"there are two states named '{name}'")
        self._states[name] = self._tensor(initial, f"state '{name}'")
        first = self._states[name].type
        value = Value(first if shape is None else first.with_shape([*map(as_dim, shape)]))
        self._updates[value] = value
        return value

    def update(self, state: Value, value: Value | Array) -> None:
        """Makes `value` what `state` holds in the next run."""
        if state not in self._updates:
            raise InvalidModelError("only a value from `state` can be updated")
        self._updates[state] = self._tensor(value, "the update of a state")

    def _tensor(self, value: object, role: str) -> Value:
        if isinstance(value, np.ndarray | np.generic):
            return self.constant(value)
        if not isinstance(value, Value):
            raise InvalidModelError(
                f"{role} cannot be a {type(value).__name__}: give one value, or a NumPy array"
            )
        return value

    def _graph(self, updates: Mapping[Value, Value]) -> Graph:
        return Graph(
            (*(value for _, value in self._inputs), *updates),
            tuple(self._nodes),
            (*(value for _, value in self._outputs), *updates.values()),
        ).pruned()

    def build(self, structure: Any = None, caller: Caller | None = None) -> Model:
        """The model, without the operators that nothing needs.

        A call of it gives one output as it is and several as a tuple, unless `structure` arranges
        them; see `nnhal.adapter.Slot` and `nnhal.adapter.Caller`.
        """
        if structure is None:
            slots = tuple(map(Slot, range(len(self._outputs))))
            structure = slots[0] if len(slots) == 1 else slots
        states, graph = dict(self._states), self._graph(self._updates)
        if any(self._generator in node.inputs for node in graph.nodes):
            with self.source(RANDOM_STATE):
                graph = self._graph({**self._updates, self._generator: self._advanced()})
            states[RANDOM_STATE] = self.constant(np.zeros(4, self._generator.dtype))
        network = Network(
            graph,
            tuple(name for name, _ in self._inputs),
            tuple(name for name, _ in self._outputs),
            states,
            {name: self._sources[name] for node in graph.walk() for name in node.origins},
            # The round trip checks the structure and reduces it to plain containers.
            structures.decode(structures.encode(structure), len(self._outputs)),
        )
        network.validate()
        return Model(network, caller)
