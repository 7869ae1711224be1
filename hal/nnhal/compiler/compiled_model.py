"""`nnhal.compile`, and the model that it gives."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

import _nnhal
from nnhal.adapter.conversion import open_source
from nnhal.adapter.registry import adapter_of_tensor
from nnhal.compiler import shipping
from nnhal.compiler.compilation import Compilation
from nnhal.compiler.options import Options
from nnhal.compiler.report import Report
from nnhal.compiler.reporting import report_of
from nnhal.errors import DeviceUnavailableError, InvalidArgumentError
from nnhal.forks import call_before_fork
from nnhal.graph.types import Array
from nnhal.model.model import Model, caller_of
from nnhal.model.structure import fill
from nnhal.program.program import Program
from nnhal.program.tables import clamped
from nnhal.runtime.device_array import DeviceArray
from nnhal.runtime.future import CallFuture
from nnhal.runtime.signature import Signature
from nnhal.runtime.state import State, read_states


class CompiledModel:
    """A model placed on devices and ready to run. Threads may share one."""

    def __init__(self, model: Model, instance: _nnhal.Instance) -> None:
        self._model, self._caller = model, caller_of(model)
        # No local variable names it: an error's traceback would keep a closed model's memory.
        self._instance: _nnhal.Instance | None = instance
        self._signature: Signature = instance.model.host.signature
        self._structure = program_of(self).structure
        self._last_report: Report | None = None
        if self._signature.states:
            call_before_fork(self)

    @property
    def model(self) -> Model:
        return self._model

    @property
    def report(self) -> Report:
        return self._last_report or report_of(self._open().model)

    @property
    def state(self) -> Mapping[str, Array]:
        """By name. A lookup waits for the calls that came before it, and gives a copy."""
        return State(self._signature, self._open)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Called like the source. Gives the caller's kind of tensor in the source's structure.

        With a `DeviceArray` among the inputs, the results stay on their devices too.
        """
        caller = self._caller
        tensors = (
            caller.flatten(args, kwargs) if caller else self._signature.by_position(args, kwargs)
        )
        outputs = (self._instance or self._open()).run_in_order(tensors)
        for tensor in tensors:
            if type(tensor) is not np.ndarray and (adapter := adapter_of_tensor(type(tensor))):
                outputs = [x if type(x) is DeviceArray else adapter.from_numpy(x) for x in outputs]
                break
        return caller.unflatten(outputs) if caller else fill(self._structure, outputs)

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
        return (self._instance or self._open()).run(inputs, outputs, deadline)

    def submit(
        self,
        inputs: Mapping[str, Any],
        *,
        outputs: Mapping[str, Any] | None = None,
        deadline: float | None = None,
        copy: bool = True,
    ) -> Future[dict[str, Array]]:
        """Starts `run` in the background, on a copy of the inputs.

        Leave the buffers alone until the future is done, and without `copy` the inputs too. The
        future can be cancelled while it waits or runs, and can be awaited.
        """
        future = CallFuture()
        self._open().submit(inputs, outputs, deadline, copy, future)
        return future

    def prepare(self, shapes: Mapping[str, Sequence[int]] | Sequence[Sequence[int]]) -> None:
        """Prepares for these input shapes, by name or in order, ahead of the first call."""
        try:
            given = (
                shapes if isinstance(shapes, Mapping) else self._signature.by_position(shapes, {})
            )
            if isinstance(given, Mapping):
                fixed = {
                    t.name: t.shape for t in self._model.inputs if str not in map(type, t.shape)
                }
                given = self._signature.by_name({**fixed, **given})
            numbers = [[clamped(operator.index(size)) for size in shape] for shape in given]
        except TypeError:
            raise InvalidArgumentError(f"expected a shape for each input, got {shapes!r}") from None
        self._open().prepare(numbers)

    def save(self, path: str | os.PathLike[str], prepared: bool = True) -> None:
        """Writes the model with its program, for Python or for an application in C.

        Unless it is `prepared`, the file has no prepared partitions: it is small, and the same for
        every processor.
        """
        shipping.save(self._model, self._open(), Path(path), prepared)

    def instance(self, *, copy_state: bool = False) -> CompiledModel:
        """The same model with a state of its own: a fresh one, or a copy of this one.

        It shares the prepared weights.
        """
        loaded = self._open().model
        instance = self._open().copy() if copy_state else loaded.host.instance(loaded)
        return _compiled(self._model, instance)

    def set_state(self, values: Mapping[str, Any]) -> None:
        """Replaces the named states all at once, after the calls that came before it."""
        self._open().write_state(self._signature.as_states(values))

    def reset_state(self) -> None:
        """Waits for the calls that came before it."""
        if instance := self._instance:
            instance.reset()

    def close(self) -> None:
        """Frees the devices' memory, once running calls end and every instance is closed too."""
        if instance := self._instance:
            self._last_report, self._instance = report_of(instance.model), None

    def __reduce__(self) -> tuple[object, ...]:
        """The copy is compiled where it lands, and goes on from the present state."""
        options = self._open().model.host.selection.options
        return unpickle, (self._model, options, read_states(self._open(), self._signature.states))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _before_fork(self) -> None:
        if instance := self._instance:
            instance.mirror()

    def _open(self) -> _nnhal.Instance:
        instance = self._instance
        if instance is None:
            raise InvalidArgumentError("the model is closed; compile it again")
        return instance


class _ForTargets(CompiledModel):
    """Prepared for other hardware: it has a report and can be saved."""

    def _refuse(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        targets = self._open().model.host.selection.options.targets
        listed = ", ".join(f"'{target}' of '{device}'" for device, target in targets.items())
        raise DeviceUnavailableError(
            f"the model was compiled for the target {listed}, and cannot run here. "
            "Save it and run the file there, or compile it without `targets`."
        )

    __call__ = run = submit = _refuse


def _compiled(model: Model, instance: _nnhal.Instance) -> CompiledModel:
    targets = instance.model.host.selection.options.targets
    native: type[CompiledModel] = getattr(caller_of(model), "compiled_class", CompiledModel)
    return (_ForTargets if targets else native)(model, instance)


def program_of(compiled: CompiledModel) -> Program:
    program: Program = compiled._open().model.current().program
    return program


def unpickle(model: Model, options: Options, state: Mapping[str, Array]) -> CompiledModel:
    compiled = _compiled(model, Compilation(model, options).start())
    compiled.set_state(state)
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
    return _compiled(model, Compilation(model, options or Options()).start())
