"""Steps through an FX graph, its conditions and loops included."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from nnhal import Error, UnsupportedError, Value
from nnhal.adapter import Refusals
from nnhal_torch import internals
from nnhal_torch.internals import (
    HigherOrderOperator,
    aten,
    enable_python_dispatcher,
    guarding_size_one,
    pytree,
    symbolic_shapes,
)
from nnhal_torch.lowerings import Site
from nnhal_torch.translation.dispatch import Dispatcher, bypassed
from nnhal_torch.translation.flex_attention import captured_index, flex_attention
from nnhal_torch.translation.sizes import enforce

# The attribute under which `capture` holds the user's module.
ROOT = "nnhal_root"
# The annotation with the path, below the module that made a call, of a TorchScript submodule.
INLINED_FROM = "nnhal_inlined_from"
_WAY_OUT = "Rewrite these with other operators, or move them out of the module."


def report(refusals: Refusals) -> None:
    """Raises them, if there are any. A reason may give its own way out, after a semicolon."""
    refusals.check("" if all("; " in reason for reason in refusals.reasons) else _WAY_OUT)


@contextmanager
def translation(b: Site, refusals: Refusals) -> Iterator[Dispatcher]:
    """A dispatcher to make inputs with, to `run` a graph with, and to read its results from."""
    # The caller's autocast goes on, and one that the graph leaves open ends here.
    autocast = torch.autocast("cpu", enabled=torch.is_autocast_enabled("cpu"))
    # Without autograd's dispatch keys, composites such as `linear` reach the dispatcher whole.
    with torch.inference_mode(), autocast, guarding_size_one(), enable_python_dispatcher():
        dispatcher = Dispatcher(b, refusals)
        yield dispatcher
    sizes = dispatcher.fakes.sizes
    for guard in dispatcher.fakes.env.guards:
        enforce(b, sizes.truth(guard.expr), f"the model needs sizes with {sizes.spell(guard.expr)}")


def run(dispatcher: Dispatcher, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
    with dispatcher:
        return _Interpreter(module, dispatcher).results(inputs)


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: torch.fx.GraphModule, dispatcher: Dispatcher) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._dispatcher = dispatcher
        self._special: dict[str, Callable[..., Any]] = {
            "cond": self._cond,
            "while_loop": self._while_loop,
            "scan": self._scan,
            "map_impl": lambda body, xs, captured: self._scan(body, (), xs, captured),
            "flex_attention": partial(flex_attention, self._inline),
            "flat_apply": captured_index,
            "wrap_with_set_grad_enabled": lambda _, body, *inputs: self._inline(body, *inputs),
            "wrap_with_autocast": self._autocast,
            "tag_activation_checkpoint": lambda body, *inputs, **_: self._inline(body, *inputs),
            "autograd_function_apply": lambda body, _, *xs, **__: self._inline(body, *xs)[0],
            "invoke_subgraph": lambda body, _, *inputs: self._inline(body, *inputs),
        }

    def results(self, inputs: Sequence[Any]) -> list[Any]:
        results = self.run(*inputs, enable_io_processing=False)
        return list(results) if isinstance(results, tuple | list) else [results]

    def run_node(self, node: torch.fx.Node) -> Any:
        dispatcher = self._dispatcher
        dispatcher.source = _source(node)
        with dispatcher.b.source(dispatcher.source):
            try:
                return super().run_node(node)
            except Exception as error:
                if not isinstance(error, Error) or not dispatcher.refusals:
                    reason = str(error).strip().partition("\n")[0]
                    dispatcher.refusals.add(str(node.target), _source(node), reason)
                if "val" not in node.meta:
                    report(dispatcher.refusals)
                with bypassed():
                    return dispatcher.stand_in(pytree.tree_map(self._like, node.meta["val"]))

    def _like(self, example: Any) -> Any:
        fakes = self._dispatcher.fakes
        if not isinstance(example, torch.Tensor):
            return example
        unknown = self._dispatcher.b.new_symbol
        shape = [n if isinstance(n, int) else fakes.size(unknown()) for n in example.shape]
        return fakes.empty(shape, example.dtype)

    def call_function(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if target in (aten._assert_scalar.default, internals.check):
            return self._assert(*args)
        if str(target) == "export.access_subclass_inner_tensor.default":
            return getattr(*args)
        if not isinstance(target, HigherOrderOperator):
            return target(*args, **kwargs)
        if target.name() not in self._special:
            raise UnsupportedError("not implemented")
        return self._special[target.name()](*args, **kwargs)

    def _assert(self, condition: Any, message: Any = None) -> None:
        b, sizes = self._dispatcher.b, self._dispatcher.fakes.sizes
        if isinstance(condition, bool):
            enforce(b, condition, f"an assertion failed: {message}")
            return
        expr = condition.node.expr
        # The symbols that stand for nothing here are strides and offsets of views.
        if expr.free_symbols <= {*sizes.dims, *sizes.floats}:
            enforce(b, sizes.truth(expr), f"the model needs sizes with {sizes.spell(expr)}")
        # Shape rules need to know what is asserted of a size that has no example.
        if symbolic_shapes.free_unbacked_symbols(condition):
            internals.check(condition)

    def _inline(self, body: torch.fx.GraphModule, *inputs: Any) -> Any:
        return _Interpreter(body, self._dispatcher).run(*inputs)

    def _autocast(
        self, device: str, dtype: Any, enabled: bool, cached: Any, body: Any, *inputs: Any
    ) -> Any:
        with torch.autocast("cpu", dtype, enabled and device == "cpu", cached):
            return self._inline(body, *inputs)

    def _function(self, body: Any, captured: Sequence[Any]) -> Callable[..., list[Value]]:
        """`body` on values. It gets tensors of its own, so nothing it computes is seen outside."""
        dispatcher = self._dispatcher
        outer = [dispatcher.value(x) if isinstance(x, torch.Tensor) else x for x in captured]

        def function(*carried: Any) -> list[Value]:
            inputs = [
                dispatcher.tensor(x) if isinstance(x, Value) else x for x in (*carried, *outer)
            ]
            results = _Interpreter(body, dispatcher).results(inputs)
            if any(dispatcher.memory.changed(x) for x in inputs if isinstance(x, torch.Tensor)):
                raise UnsupportedError("a branch or a loop changes one of its operands in place")
            return [dispatcher.value(result) for result in results]

        return function

    def _restored(self, values: Sequence[Value], examples: Sequence[Any]) -> tuple[Any, ...]:
        """`values` as tensors, or as numbers where `examples` has those."""
        dispatcher = self._dispatcher
        return tuple(
            dispatcher.tensor(x) if isinstance(like, torch.Tensor) else dispatcher.fakes.number(x)
            for x, like in zip(values, examples, strict=True)
        )

    def _cond(self, test: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
        b = self._dispatcher.b
        condition = b.shaped(b.typed(self._dispatcher.value(test), bool), ())
        values = b.cond(condition, *(self._function(body, operands) for body in (then, otherwise)))
        results = pytree.tree_leaves(then.graph.output_node().args)
        metas: list[Any] = [x.meta if isinstance(x, torch.fx.Node) else {} for x in results]
        return self._restored(
            values, [meta.get("val", meta.get("example_value")) for meta in metas]
        )

    def _while_loop(
        self, test: Any, body: Any, start: Sequence[Any], captured: Sequence[Any]
    ) -> Any:
        dispatcher, b = self._dispatcher, self._dispatcher.b
        goes_on, step = self._function(test, captured), self._function(body, captured)

        def carried(values: Sequence[Value]) -> list[Any]:
            pairs = zip(values, start, strict=True)
            return [
                x if isinstance(s, torch.Tensor) else dispatcher.fakes.number(x) for x, s in pairs
            ]

        values = b.while_loop(
            lambda *values: b.shaped(goes_on(*carried(values))[0], ()),
            lambda *values: step(*carried(values)),
            [dispatcher.value(x) for x in start],
        )
        return self._restored(values, start)

    def _scan(
        self, body: Any, start: Sequence[Any], xs: Sequence[Any], captured: Sequence[Any]
    ) -> Any:
        """`*carried, *rows = body(*carried, *rows of xs)`. Gives what is carried, and all rows."""
        dispatcher, b, step = self._dispatcher, self._dispatcher.b, self._function(body, captured)
        first, sequences = ([dispatcher.value(x) for x in tensors] for tensors in (start, xs))

        def advance(index: Value, *carried: Value) -> list[Value]:
            results = step(*carried, *(b.gather(x, index, axis=0) for x in sequences))
            kept = (b.shaped(new, old.shape) for new, old in zip(results, carried, strict=False))
            return [*kept, *results[len(carried) :]]

        samples = b.probe(advance, [b.typed(0, "int64"), *first])[len(first) :]
        return tuple(
            map(dispatcher.tensor, b.repeat(sequences[0].shape[0], advance, first, samples))
        )


def _source(node: torch.fx.Node) -> str:
    """The path of the innermost module that made the call, or else the node's name."""
    path: str = next(reversed(node.meta.get("nn_module_stack", {}).values()), [""])[0]
    # Dynamo spells paths as Python expressions.
    path = re.sub(r"^L\['\w+'\]|\._modules", "", path)
    path = re.sub(r"\['?([^]']*)'?\]", r".\1", path).removeprefix(ROOT).lstrip(".")
    inner = node.meta.get("custom", {}).get(INLINED_FROM, "")
    return f"{path}.{inner}".strip(".") or str(node.name)
