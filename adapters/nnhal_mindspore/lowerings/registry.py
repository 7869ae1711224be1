"""The table of lowerings.

A lowering takes the builder, then a node's inputs by position and its attributes by name. So it
also serves the releases in which one of today's inputs was an attribute. Each argument is read as
its annotation says. A node with an input or an attribute that its lowering lacks is refused.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal.adapter import HALVES, Expr, product, rounding_once
from nnhal_mindspore.file.records import UNKNOWN_RANK, Declared, Opaque
from nnhal_mindspore.lowerings.site import READERS, Site

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Attributes for MindSpore's compiler, which no result depends on.
ANNOTATIONS = {
    *("input_names", "output_names", "primitive_target", "primitive_function", "is_load"),
    *("side_effect_mem", "side_effect_hidden", "side_effect_propagate", "side_effect_io"),
    *("in_strategy", "out_strategy", "recompute", "skip_redistribution", "visited"),
    *("cust_aicpu", "variable_length_inputs"),
}


@dataclass(frozen=True)
class Lowering:
    function: Callable[..., Any]
    implied: Collection[str]
    in_place: bool

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def __call__(
        self, b: Site, inputs: Sequence[Any], attributes: Mapping[str, Any], declared: Any
    ) -> Any:
        first = declared[0] if isinstance(declared, tuple) and declared else declared
        if isinstance(first, Opaque):
            raise UnsupportedError(f"its result is {first.description}")
        dtype = first.dtype if isinstance(first, Declared) else None
        given = []

        def lower(current: Sequence[Any]) -> Sequence[Any]:
            widened = dtype in HALVES and any(
                a is not c for a, c in zip(inputs, current, strict=True)
            )
            b.result = np.dtype(np.float32) if widened else dtype
            bound = self._bind(b, current, attributes)
            given.append(results := self.function(*bound.args, **bound.kwargs))
            return results if isinstance(results, tuple | list) else [results]

        results = rounding_once(b, lower, inputs)
        several = isinstance(given[0], tuple | list)
        return conformed(b, tuple(results) if several else results[0], declared)

    def _bind(
        self, b: Site, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> inspect.BoundArguments:
        parameters = self._signature.parameters
        if unknown := attributes.keys() - parameters.keys() - ANNOTATIONS - {*self.implied}:
            raise UnsupportedError(f"the attribute '{min(unknown)}' is unknown")
        try:
            taken = self._signature.bind_partial(b, *inputs).arguments
        except TypeError:
            raise UnsupportedError(f"it has {len(inputs)} inputs, which is too many") from None
        keywords = {k: x for k, x in attributes.items() if k in parameters and k not in taken}
        try:
            bound = self._signature.bind(b, *inputs, **keywords)
        except TypeError as error:
            raise InvalidModelError(str(error)) from None
        for name, item in [*bound.arguments.items()][1:]:
            kind, _, optional = parameters[name].annotation.partition(" | ")
            if item is not None or not optional:
                bound.arguments[name] = READERS[kind](b, item)
        return bound


LOWERINGS: dict[str, Lowering] = {}


def lowers(
    operators: str, *, implied: str = "", in_place: str = ""
) -> Callable[[_Function], _Function]:
    """Registers a function for these operators, and for those that write its result `in_place`.

    `implied` attributes only repeat what inputs or other attributes tell, or serve training.
    """

    def register(function: _Function) -> _Function:
        for names, writes in ((operators, False), (in_place, True)):
            entry = Lowering(function, implied.split(), writes)
            LOWERINGS.update(dict.fromkeys(names.split(), entry))
        return function

    return register


def conformed(b: Site, result: Any, declared: Any) -> Any:
    """With the element types that MindSpore has inferred. Other shapes than its own are refused.

    What it has as a Python number becomes one, or a size, unless only a run can tell it.
    """
    if isinstance(result, tuple) and isinstance(declared, tuple) and declared:
        missing = [Opaque("an output of a layer that nnhal does not compute")] * (
            len(declared) - len(result)
        )
        pairs = zip((*result, *missing), declared, strict=True)
        return tuple(conformed(b, *pair) for pair in pairs)
    if not (isinstance(result, Value) and isinstance(declared, Declared)):
        return result
    shape = declared.shape or ()
    if product(result.shape) == 1 and set(shape) <= {1}:
        result = b.as_shape(result, shape)
    fits = len(shape) == result.rank and all(
        size < 0 or isinstance(ours, Expr) or ours == size
        for ours, size in zip(result.shape, shape, strict=True)
    )
    if not fits and shape != UNKNOWN_RANK:
        raise UnsupportedError(
            f"in this form nnhal gives {result.type}, but MindSpore has the shape {list(shape)}"
        )
    result = b.to(result, declared.dtype)
    known = b.known(result) if declared.shape is None else None
    return result if known is None else known.item()
