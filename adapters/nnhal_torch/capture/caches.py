"""What `forward` assigns on its first call, and only reads from then on.

The trace is of that first call. It stands for every call if the cache holds nothing from the
inputs' data, which translating checks, and if having it changes no result, which is checked here.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from nnhal import UnsupportedError
from nnhal.adapter import Shape
from nnhal_torch.capture import trees
from nnhal_torch.capture.attributes import Contents, lost_assignment, plain_attributes
from nnhal_torch.capture.calling import Arguments
from nnhal_torch.capture.declarations import Declaration, evaluate
from nnhal_torch.capture.substitutes import Substitutes
from nnhal_torch.capture.surroundings import Surroundings
from nnhal_torch.capture.trace import Trace
from nnhal_torch.capture.verification import undisturbed


def require_transparent(
    module: torch.nn.Module,
    arguments: Arguments,
    declared: Declaration,
    shapes: Sequence[Shape],
    trace: Trace,
    states: Sequence[torch.Tensor],
) -> None:
    """Calls the module with an empty cache and with a filled one, at two sets of sizes."""
    if not trace.assigned:
        return
    original = {path for path, x in _holdings(module).items.items() if torch.is_tensor(x)}

    def refuse(paths: Sequence[str] = trace.assigned) -> NoReturn:
        raise lost_assignment(paths)

    def call(inputs: Sequence[torch.Tensor]) -> list[Any]:
        args, kwargs = arguments.call_with([x.clone() for x in inputs])
        saved = [x.detach().clone() for x in states]
        torch.manual_seed(0)
        with Substitutes():
            tree, tensors = trees.flatten(module(*args, **kwargs))
        results = [x.clone() for x in tensors]
        for state, content in zip(states, saved, strict=True):
            state.data.copy_(content)
        return [repr(trees.slots(tree)), *results]

    def with_cache_from(first: Sequence[torch.Tensor], second: Sequence[torch.Tensor]) -> Any:
        with Surroundings(module, states):
            results, before = call(first), _holdings(module)
            cached = {path: before.items[path].clone() for path in trace.cached}
            again, after = call(second), _holdings(module)
            # To replace a tensor from before the first call is state, or has been found harmless.
            changed = [path for path in before.changed_in(after) if path not in original]
            changed += [path for path, x in cached.items() if not _close(x, before.items[path], 0)]
            if first is second and changed:
                refuse(changed)
        return results, again

    example = [x.detach() for x in arguments.examples]
    fewer = {
        name: max(size - 1, min(size, 1), declared.symbols[name].min or 0)
        for name, size in declared.example.items()
    }
    smaller = [
        x[tuple(slice(evaluate(dim, fewer)) for dim in shape)]
        for x, shape in zip(example, shapes, strict=True)
    ]
    try:
        with undisturbed(module):
            pairs = [with_cache_from(example, example)]
            if fewer != declared.example:
                large_first, small_first = (
                    with_cache_from(example, smaller),
                    with_cache_from(smaller, example),
                )
                pairs += zip(large_first, small_first[::-1], strict=True)
    except UnsupportedError:
        raise
    except Exception:
        refuse()
    if not all(_same(*pair) for pair in pairs):
        refuse()


def _holdings(module: torch.nn.Module) -> Contents:
    return Contents(plain_attributes(module) | dict(module.named_buffers(remove_duplicate=False)))


def _same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return first[0] == second[0] and all(map(_close, first[1:], second[1:]))


def _close(x: torch.Tensor, y: torch.Tensor, roundings: int = 16) -> bool:
    """A longer table may be computed with other roundings than its first rows alone."""
    if x.shape != y.shape or not x.is_floating_point() or not x.numel():
        return bool(torch.equal(x, y))
    limit = roundings * torch.finfo(x.dtype).eps * float(x.nan_to_num(0, 0, 0).abs().max())
    return bool(torch.allclose(x, y, rtol=0, atol=limit, equal_nan=True))
