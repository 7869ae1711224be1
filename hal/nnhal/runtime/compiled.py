"""`nnhal.compile`, and the model that it gives."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnhal.adapter.conversion import open_source
from nnhal.adapter.registry import adapter_of_tensor
from nnhal.compiler.options import Options
from nnhal.compiler.report import Report
from nnhal.errors import InvalidArgumentError
from nnhal.graph.types import Array
from nnhal.model.model import Model, caller_of
from nnhal.model.structure import fill
from nnhal.runtime.call import Call
from nnhal.runtime.engine import Engine
from nnhal.runtime.reporting import report_of
from nnhal.runtime.state import State


class CompiledModel:
    """A model placed on devices and ready to run. Threads may share one."""

    def __init__(self, model: Model, engine: Engine) -> None:
        self._model, self._caller, self._network = model, caller_of(model), engine.current.network
        self._engine: Engine | None = engine
        engine.users.add(self)
        self._last_report: Report | None = None
        self._state = State(self._network) if self._network.states else None

    @property
    def model(self) -> Model:
        return self._model

    @property
    def report(self) -> Report:
        return self._last_report or report_of(self._open())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Called like the source. Gives the caller's kind of tensor in the source's structure."""
        engine, caller = self._open(), self._caller
        tensors = (
            caller.flatten(args, kwargs) if caller else engine.binder.by_position(args, kwargs)
        )
        repeated, state = None, self._state
        if shortcut := engine.shortcut:
            inputs = dict(zip(self._network.input_names, tensors))  # noqa: B905
            repeated = state.advance(shortcut, inputs) if state else shortcut.run(inputs, None)
        outputs: list[Any] = (
            Call(engine, state, tensors).run() if repeated is None else [*repeated.values()]
        )
        for tensor in tensors:
            if type(tensor) is not np.ndarray and (adapter := adapter_of_tensor(type(tensor))):
                outputs = [adapter.from_numpy(output) for output in outputs]
                break
        return caller.unflatten(outputs) if caller else fill(self._network.structure, outputs)

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        outputs: Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> dict[str, Array]:
        """Takes and gives tensors by name.

        `outputs` has the caller's buffers for any of the results; the others are new arrays.
        `deadline` is in seconds from now.
        """
        engine = self._engine or self._open()
        if shortcut := engine.shortcut:
            if state := self._state:
                plain = outputs is None and deadline is None
                repeated = state.advance(shortcut, inputs) if plain else None
            elif deadline is None:
                repeated = shortcut.run(inputs, outputs)
            else:
                repeated = shortcut.run_within(deadline, inputs, outputs)
            if repeated is not None:
                return repeated
        call = Call(engine, self._state, engine.binder.by_name(inputs), outputs, deadline)
        return dict(zip(self._network.output_names, call.run(), strict=True))

    def submit(
        self,
        inputs: Mapping[str, Any],
        *,
        outputs: Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> Future[dict[str, Array]]:
        """Starts `run` in the background. Leave the tensors alone until the future is done.

        The future can be cancelled while it waits or runs, and can be awaited.
        """
        engine = self._open()
        return Call(engine, self._state, engine.binder.by_name(inputs), outputs, deadline).submit()

    def prepare(self, shapes: Mapping[str, Sequence[int]] | Sequence[Sequence[int]]) -> None:
        """Prepares for these input shapes, by name or in order, ahead of the first call."""
        engine = self._open()
        try:
            given = shapes if isinstance(shapes, Mapping) else engine.binder.by_position(shapes, {})
            if isinstance(given, Mapping):
                fixed = {
                    t.name: t.shape for t in self._model.inputs if str not in map(type, t.shape)
                }
                given = engine.binder.by_name({**fixed, **given})
            numbers = [tuple(map(operator.index, shape)) for shape in given]
        except TypeError:
            raise InvalidArgumentError(f"expected a shape for each input, got {shapes!r}") from None
        engine.prepare(engine.binder.sizes(numbers))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model with its prepared partitions inside, for shipping."""
        self._open().save(Path(path))

    def instance(self) -> CompiledModel:
        """The same model with a fresh state of its own. It shares the prepared weights."""
        return CompiledModel(self._model, self._open())

    def reset_state(self) -> None:
        """Waits for the calls that came before it."""
        if self._state:
            self._state.reset()

    def close(self) -> None:
        """Frees the devices' memory, once running calls end and every instance is closed too."""
        if engine := self._engine:
            self._last_report, self._engine = report_of(engine), None
            engine.users.discard(self)
            if not (engine.users or engine.pending):
                # An error that the caller still holds would keep the engine, and so its worker.
                engine.selection.drivers.rest()

    def __reduce__(self) -> tuple[object, ...]:
        """The copy is compiled where it lands, and goes on from the present state."""
        options = self._open().selection.options
        return unpickle, (self._model, options, self._state and self._state.snapshot())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(self) -> Engine:
        engine = self._engine
        if engine is None:
            raise InvalidArgumentError("the model is closed; compile it again")
        return engine


def unpickle(model: Model, options: Options, state: list[Array] | None) -> CompiledModel:
    compiled = CompiledModel(model, Engine(model, options))
    if compiled._state and state:
        compiled._state.arrays = [np.array(array, order="C") for array in state]
    return compiled


def compile(
    source: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    options: Options | None = None,
) -> CompiledModel:
    """Converts `source` as `nnhal.convert` does, then places it on devices and prepares it."""
    if not isinstance(options, Options | None):
        raise InvalidArgumentError(f"`options` must be nnhal.Options, not {type(options).__name__}")
    model = open_source(source, args, kwargs, dynamic_shapes)
    return CompiledModel(model, Engine(model, options or Options()))
