"""Puts a model together from traces: inputs, weights, state, guards and outputs."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, OutputKind

from nnhal import Model, UnsupportedError, Value
from nnhal.adapter import Refusals, Shape
from nnhal_torch.capture import trees
from nnhal_torch.capture.attributes import lost_assignment
from nnhal_torch.capture.calling import Arguments, ModuleCaller
from nnhal_torch.capture.coverage import Path
from nnhal_torch.capture.trace import Trace
from nnhal_torch.lowerings import Site
from nnhal_torch.storages import identity, storage_of
from nnhal_torch.tensors import port_type, snapshot
from nnhal_torch.translation.dispatch import Dispatcher
from nnhal_torch.translation.interpreter import ROOT, report, run, translation
from nnhal_torch.translation.sizes import enforce, some


def assemble(
    arguments: Arguments,
    shapes: Sequence[Shape],
    paths: Sequence[Path],
    settings: Mapping[str, Any],
    evaluating: bool = False,
) -> tuple[Model, list[torch.Tensor]]:
    """The model, and the tensors of the module that have become its state.

    `evaluating` says that the module is in eval().
    """
    results = paths[0].trace.results
    for end in trees.ends(results):
        if isinstance(end, trees.Constant) and not isinstance(end.value, int | float | str | None):
            raise UnsupportedError(
                f"the module returns a {type(end.value).__name__}, which is not made of tensors. "
                "Wrap it to return only tensors; a Hugging Face model needs use_cache=False."
            )
    constants: dict[Hashable, Value] = {}
    # Only translating shows which weights are written to. They are then state from the start.
    assembly = _Assembly(arguments, shapes, paths, constants, {}, evaluating)
    if assembly.written:
        assembly = _Assembly(arguments, shapes, paths, constants, assembly.written, evaluating)
    model = assembly.b.build(trees.slots(results), ModuleCaller(arguments, results, settings))
    return model, list(assembly.written.values())


class _Assembly:
    def __init__(
        self,
        arguments: Arguments,
        shapes: Sequence[Shape],
        paths: Sequence[Path],
        constants: dict[Hashable, Value],
        states: dict[str, torch.Tensor],
        evaluating: bool,
    ) -> None:
        b = self.b = Site()
        b.dropout_is_meant = evaluating
        self.written: dict[str, torch.Tensor] = {}
        self._constants, self._refusals, self._shapes = constants, Refusals(), shapes
        self._inputs = {
            name: b.input(name, *port_type(example.dtype, shape))
            for name, example, shape in zip(
                arguments.names, arguments.examples, shapes, strict=True
            )
        }
        self._states = {identity(x): b.state(name, self._constant(x)) for name, x in states.items()}
        with b.source("guards"):
            conditions, words = zip(*map(self._condition, paths), strict=True)
            message = f"the model needs sizes with {words[0]}"
            enforce(b, some(b, conditions), message)
            values = self._choose(paths, conditions)
        report(self._refusals)
        names = trees.names(paths[0].trace.results, "output")
        for name, value in zip(names, values, strict=False):
            b.output(name, value)
        for state, value in zip(self._states.values(), values[len(names) :], strict=True):
            b.update(state, value)

    def _condition(self, path: Path) -> tuple[bool | Value, str]:
        traces = (path.trace, *path.twins)
        conditions, words = zip(*(x.condition(self.b, self._shapes) for x in traces), strict=True)
        return some(self.b, conditions), ", or ".join(words[:3]) + ", or..." * (len(words) > 3)

    def _choose(self, paths: Sequence[Path], conditions: Sequence[bool | Value]) -> Sequence[Value]:
        if len(paths) == 1:
            return self._translate(paths[0].trace)
        return self.b.cond(
            self.b.typed(conditions[0], bool),
            lambda: self._translate(paths[0].trace),
            lambda: self._choose(paths[1:], conditions[1:]),
        )

    def _constant(self, weight: torch.Tensor) -> Value:
        key = identity(weight)
        if key not in self._constants:
            self._constants[key] = self.b.constant(snapshot(weight), copy=False)
        return self._constants[key]

    def _translate(self, trace: Trace) -> list[Value]:
        """The trace's results, then the new value of each state."""
        with translation(self.b, self._refusals) as dispatcher:
            given = list(map(partial(self._input, dispatcher), self._inputs.values(), trace.inputs))
            held: dict[Hashable, torch.Tensor] = {}
            for weight in trace.weights.values():
                if (key := identity(weight)) in self._states:
                    held.setdefault(key, dispatcher.entering(self._states[key], weight.dtype))
                else:
                    held.setdefault(key, dispatcher.weight(weight, self._constant))
            weights = {path: held[identity(weight)] for path, weight in trace.weights.items()}
            results = run(dispatcher, trace.program.graph_module, trace.arguments(given, weights))
            specs = trace.program.graph_signature.output_specs
            wanted = [
                (spec, dispatcher.leaving(result))
                for spec, result in zip(specs, results, strict=True)
                if not isinstance(spec.arg, ConstantArgument)
            ]
            changed = [n for n, x in zip(self._inputs, given, strict=True) if dispatcher.changed(x)]
            for spec, value in wanted:
                if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
                    target = weights[spec.target]
                    dispatcher.write(target, dispatcher.entering(value, target.dtype))
                elif spec.kind != OutputKind.USER_OUTPUT:
                    changed.append(spec.target)
            for name in changed:
                reason = "the caller's tensors are only read; clone it first"
                self._refusals.add("a change in place", f"input '{name}'", reason)
            self._note_writes(trace, [p for p, x in weights.items() if dispatcher.changed(x)])
            states = [
                dispatcher.leaving(held[k]) if k in held else x for k, x in self._states.items()
            ]
            outputs = [value for spec, value in wanted if spec.kind == OutputKind.USER_OUTPUT]
            cached = {path: outputs.pop() for path in reversed(trace.cached)}
            lost = [path for path in trace.cached if not self.b.is_independent(cached[path])]
            if lost and not self._refusals:
                raise lost_assignment(lost)
            return outputs + states

    def _input(self, dispatcher: Dispatcher, value: Value, example: torch.Tensor) -> torch.Tensor:
        pairs = list(zip(value.shape[: example.ndim], example.shape, strict=True))
        for dim, size in pairs:
            if isinstance(size, torch.SymInt):
                dispatcher.fakes.declare(dim, 2 if size.node.hint is None else int(size.node.hint))
        shape = [size if isinstance(size, int) else dim for dim, size in pairs]
        value = self.b.shaped(value, port_type(example.dtype, shape)[1])
        return dispatcher.entering(value, example.dtype)

    def _note_writes(self, trace: Trace, paths: Sequence[str]) -> None:
        for path in paths:
            weight, name = trace.weights[path], path.removeprefix(f"{ROOT}.")
            others = (x for x in trace.weights.values() if identity(x) != identity(weight))
            if any(storage_of(x) == storage_of(weight) for x in others):
                reason = "it shares memory with another of the module's tensors; clone it"
                self._refusals.add("a change in place", name, reason)
            if identity(weight) not in map(identity, self.written.values()):
                self.written[name] = weight
