"""Runs a module and its exported graph on the example, and refuses the graph if they differ.

Code can tell that it is being traced, and can depend on what tracing does not record, such as a
global variable or NumPy's random numbers.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from nnhal import Model, UnsupportedError
from nnhal.adapter import Array, Disturbance, Shape, difference, is_cheap, keeping_random_state
from nnhal_torch.capture import surroundings, trees
from nnhal_torch.capture.calling import Arguments
from nnhal_torch.capture.coverage import Path
from nnhal_torch.capture.declarations import Declaration, evaluate
from nnhal_torch.capture.trace import Trace
from nnhal_torch.internals import hook_tables, pytree
from nnhal_torch.storages import identity, storage_of
from nnhal_torch.tensors import from_numpy, snapshot

# If the example is too large, its dynamic axes are cut down to one of these sizes.
_SMALLER = (256, 64, 16, 2)
_SMALL_BUFFER = 1 << 16


def verify(
    model: Model,
    module: torch.nn.Module,
    arguments: Arguments,
    declared: Declaration,
    shapes: Sequence[Shape],
    paths: Sequence[Path],
    states: Sequence[torch.Tensor],
) -> None:
    """`states` are the tensors of the module that its graph writes to."""
    if any(x.is_meta for x in arguments.examples):
        return
    for sizes in _sizes(declared):
        wanted = [[evaluate(dim, sizes) for dim in shape] for shape in shapes]
        traces = (x for path in paths for x in (path.trace, *path.twins) if x.covers(wanted))
        if (trace := next(traces, None)) and _is_bounded(trace) and is_cheap(model, sizes):
            pairs = zip(arguments.examples, wanted, strict=True)
            inputs = [x.detach()[tuple(map(slice, shape))] for x, shape in pairs]
            _Comparison(module, arguments, trace, inputs, states).require_agreement()
            return


@contextmanager
def undisturbed(module: torch.nn.Module) -> Iterator[None]:
    """A context to call the module in, which leaves no warning and uses up no random numbers."""
    with (
        warnings.catch_warnings(action="ignore"),
        keeping_random_state(),
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(any(x.is_inference() for x in module.parameters())),
        torch.no_grad(),
    ):
        yield


def _sizes(declared: Declaration) -> Iterator[dict[str, int]]:
    yield declared.example
    for most in _SMALLER:
        yield {
            name: min(size, max(most, declared.symbols[name].min or 0))
            for name, size in declared.example.items()
        }


def _is_bounded(trace: Trace) -> bool:
    """An example may hold any values, which must not decide how long a run is or how large."""
    graphs = (
        x.graph for x in trace.program.graph_module.modules() if isinstance(x, torch.fx.GraphModule)
    )
    return not any(
        node.meta.get("unbacked_bindings") or str(node.target) == "while_loop"
        for graph in graphs
        for node in graph.nodes
    )


class _Comparison:
    def __init__(
        self,
        module: torch.nn.Module,
        arguments: Arguments,
        trace: Trace,
        inputs: Sequence[torch.Tensor],
        states: Sequence[torch.Tensor],
    ) -> None:
        self._module, self._arguments, self._trace = module, arguments, trace
        self._inputs, self._states = inputs, states
        self._calls = 1

    def require_agreement(self) -> None:
        with undisturbed(self._module):
            # Most hooks only watch, and need not see this call.
            if any(hook_tables(self._module)) and self._difference(hooks=False) is None:
                return
            found = self._difference(hooks=True)
        if found:
            raise UnsupportedError(
                f"the graph that torch.export captured is not what the module computes: {found}, "
                f"on {'a second call with ' * (self._calls > 1)}the example. {self._way_out()}"
            )

    def _way_out(self) -> str:
        layers = (isinstance(x, torch.nn.TransformerEncoderLayer) for x in self._module.modules())
        return (
            "Look for code that asks whether it is being traced, that draws random numbers outside "
            "PyTorch, or that changes a global variable."
        ) + (
            " Under no_grad, nn.TransformerEncoderLayer reads a mask of floats as booleans; "
            "torch.backends.mha.set_fastpath_enabled(False) ends that."
        ) * (any(layers) and torch.backends.mha.get_fastpath_enabled())

    def _difference(self, hooks: bool) -> str | None:
        """Empty if a side fails on the example, whose values need not be valid ones."""
        expected = self._source(hooks)
        actual = None if expected is None else self._graph()
        if expected is None or actual is None:
            return ""
        names = trees.names(self._trace.results, "output")
        return difference(names, expected, actual, self._graph)

    def _source(self, hooks: bool) -> list[Array] | None:
        def call() -> list[Any]:
            args, kwargs = self._arguments.call_with(self._fresh_inputs())
            tree, tensors = trees.flatten(self._module(*args, **kwargs))
            ends, traced = trees.ends(tree), trees.ends(self._trace.results)
            if len(ends) != len(traced):
                return tensors
            # A size is a number to the module, and a result of the graph.
            return [
                tensors[end.index] if isinstance(end, trees.Leaf) else end.value
                for end, other in zip(ends, traced, strict=True)
                if isinstance(end, trees.Leaf) or isinstance(other, trees.Leaf)
            ]

        # A buffer that only the untraced code writes to is a counter or a statistic, so small.
        buffers = [x for x in self._module.buffers() if x.numel() <= _SMALL_BUFFER]
        with surroundings.Surroundings(self._module, [*self._states, *buffers]):
            for table in () if hooks else hook_tables(self._module):
                table.clear()
            before = surroundings.snapshot(self._module)
            torch.default_generator.manual_seed(0)
            try:
                results = call()
                # What the call has changed in Python, the next one may read.
                self._calls = 2 if before.changed else 1
                return _arrays(call() if self._calls > 1 else results)
            except Exception:
                return None

    def _graph(self, disturb: Disturbance | None = None) -> list[Array] | None:
        trace, states = self._trace, set(map(identity, self._states))
        copies = {identity(x): x.clone() for x in trace.weights.values() if identity(x) in states}
        weights = {path: copies.get(identity(x), x) for path, x in trace.weights.items()}
        torch.default_generator.manual_seed(0)
        try:
            for _ in range(self._calls):
                interpreter = _Interpreter(trace.program.graph_module, disturb)
                results = interpreter.run(*trace.arguments(self._fresh_inputs(), weights))
            return _arrays(trace.user_results(results))
        except Exception:
            return None

    def _fresh_inputs(self) -> list[torch.Tensor]:
        return [x.clone(memory_format=torch.contiguous_format) for x in self._inputs]


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: torch.fx.GraphModule, disturb: Disturbance | None) -> None:
        super().__init__(module)
        self._disturb = disturb

    def call_function(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        results, disturb = target(*args, **kwargs), self._disturb
        if disturb is None:
            return results
        given = {storage_of(x) for x in pytree.tree_leaves((args, kwargs)) if torch.is_tensor(x)}

        def disturbed(x: torch.Tensor) -> torch.Tensor:
            if not x.is_floating_point() or storage_of(x) in given:
                return x
            if "empty" in str(target):
                # What a module leaves uninitialised can be anything.
                return torch.full_like(x, torch.finfo(x.dtype).max ** 0.5)
            return torch.empty_like(x).copy_(from_numpy(disturb(snapshot(x))))

        return pytree.tree_map_only(torch.Tensor, disturbed, results)


def _arrays(results: Sequence[Any]) -> list[Array]:
    return [snapshot(x) if isinstance(x, torch.Tensor) else np.array(x) for x in results]
