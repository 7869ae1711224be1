"""Runs the graphs that Dynamo captures, with their weights as constants for as long as they are."""

import threading
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import nnhal
from nnhal.adapter import RANDOM_STATE
from nnhal_torch import internals
from nnhal_torch.dynamo import graphs
from nnhal_torch.dynamo.results import Results, without_gradient
from nnhal_torch.dynamo.watching import content
from nnhal_torch.internals import is_static_input
from nnhal_torch.storages import storage_of
from nnhal_torch.tensors import from_numpy, from_pairs, is_dense

# After this many changes, the weights that change are passed in on each call instead.
_PATIENCE = 3


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: nnhal.Options | Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> "Frame":
    """`options` holds the fields of `nnhal.Options`."""
    if mode is not None:
        raise nnhal.InvalidArgumentError(f"the nnhal backend has no mode '{mode}'; use `options`")
    return Frame(graph, example_inputs, nnhal.Options.model_validate(options or {}))


@dataclass(frozen=True)
class _Compiled:
    converted: graphs.Converted
    run: nnhal.CompiledModel
    # What each constant held, by its place among the arguments.
    contents: dict[int, Hashable]


class Frame:
    """Dynamo shares a graph among all modules of one class, so each of them gets a model here."""

    def __init__(
        self, graph: torch.fx.GraphModule, arguments: Sequence[Any], options: nnhal.Options
    ) -> None:
        nodes = graph.graph.find_nodes(op="placeholder")
        self._graph, self._options, self._results = graph, options, Results(graph)
        self._examples = [node.meta.get("example_value") for node in nodes]
        self._weights = [i for i, node in enumerate(nodes) if _is_weight(node, arguments[i])]
        # Dynamo passes a Python float as a tensor, and operators may need it as an attribute.
        self._floats = {
            place
            for place, node in enumerate(nodes)
            if getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
        }
        switches = graph.graph.find_nodes(op="call_function", target=internals.set_grad_enabled)
        self._grad_mode_after = switches[-1].args[0] if switches else None
        self._frozen = {*self._weights, *self._floats}
        self._models: dict[Hashable, _Compiled] = {}
        self._changes = 0
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        compiled = self._compiled(arguments)
        converted = compiled.converted
        if converted.written:
            _require_separate(arguments, converted.written)
        names = (tensor.name for tensor in converted.model.inputs)
        inputs = {name: arguments[i] for name, i in zip(names, converted.taken, strict=True)}
        if self._options.seed is None and RANDOM_STATE in compiled.run.state:
            # So that the numbers follow torch.manual_seed.
            words = torch.randint(2**32, (4,), dtype=torch.uint32)
            compiled.run.set_state({RANDOM_STATE: words})
        outputs = [from_numpy(array) for array in compiled.run.run(inputs).values()]
        count = len(outputs) - len(converted.written)
        for place, value in zip(converted.written, outputs[count:], strict=True):
            target, example = arguments[place], self._examples[place]
            value = from_pairs(value) if target.is_complex() else value
            if value.shape != target.shape:
                raise nnhal.UnsupportedError("an argument's shape is changed in place; clone it")
            tracked = example.requires_grad and not (target.is_leaf and target.requires_grad)
            with torch.set_grad_enabled(tracked and torch.is_grad_enabled()):
                target.copy_(without_gradient(value) if tracked else value)
        if self._grad_mode_after is not None:
            torch.set_grad_enabled(self._grad_mode_after)
        return self._results.restore(arguments, outputs[:count])

    def _compiled(self, arguments: Sequence[Any]) -> _Compiled:
        with self._lock:
            key = tuple([id(arguments[i]) for i in self._weights if i in self._frozen])
            if known := self._models.get(key):
                changed = {i for i, old in known.contents.items() if content(arguments[i]) != old}
                if not changed:
                    return known
                self._changes += 1
            else:
                changed = set(self._weights)
            if self._changes >= _PATIENCE:
                self._frozen -= changed
            return self._compile(arguments)

    def _compile(self, arguments: Sequence[Any]) -> _Compiled:
        if not all(is_dense(x) and x.is_cpu for x in arguments if isinstance(x, torch.Tensor)):
            raise nnhal.UnsupportedError("the nnhal backend takes only dense tensors on the CPU")
        try:
            converted = graphs.convert(self._graph, self._examples, arguments, self._frozen)
        except nnhal.UnsupportedError:
            if self._floats <= self._frozen:
                raise
            self._frozen |= self._floats
            return self._compile(arguments)
        if not self._frozen.isdisjoint(converted.written):
            self._frozen -= set(converted.written)
            return self._compile(arguments)
        contents = {place: content(arguments[place]) for place in self._frozen}
        weights = [arguments[place] for place in self._weights if place in self._frozen]
        key = tuple(map(id, weights))
        compiled = _Compiled(
            converted, nnhal.compile(converted.model, options=self._options), contents
        )
        if key not in self._models:
            for weight in weights:
                # On the storage, since PyTorch cannot swap a tensor that has weak references.
                weakref.finalize(weight.untyped_storage(), _forget, weakref.ref(self), key)
        self._models[key] = compiled
        return compiled


def _forget(reference: "weakref.ref[Frame]", key: Hashable) -> None:
    frame = reference()
    if frame and frame._models.pop(key, None):
        frame._changes += 1


def _is_weight(node: torch.fx.Node, argument: Any) -> bool:
    static = is_static_input(node)
    shape = getattr(node.meta.get("example_value"), "shape", ())
    fixed_shape = all(isinstance(size, int) for size in shape)
    return fixed_shape and (isinstance(argument, torch.nn.Parameter) or static)


def _require_separate(arguments: Sequence[Any], written: Sequence[int]) -> None:
    storages = [storage_of(x) if isinstance(x, torch.Tensor) else None for x in arguments]
    if any(storages.count(storages[place]) > 1 for place in written):
        raise nnhal.UnsupportedError(
            "a tensor that is changed in place shares memory with another argument; clone it"
        )
