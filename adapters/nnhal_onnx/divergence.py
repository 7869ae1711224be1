"""Conditions whose two outcomes no single tensor type can hold.

PyTorch exports `x.squeeze(axis)` of a symbolic size as an `If` whose branches differ in rank. What
follows such a node moves into both branches. Usually only one of them makes sense there, and the
condition becomes a check.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal_onnx.builder import Builder, Divergence

Branch: TypeAlias = Callable[[], Sequence[Any]]

# Each fork that is valid both ways doubles what follows it. After this many, the first way holds.
_MOST_FORKS = 6


class Forks:
    def __init__(self, b: Builder, trial: Callable[[], AbstractContextManager[None]]) -> None:
        self._b, self._trial = b, trial
        self._left = _MOST_FORKS

    def settle(
        self,
        divergence: Divergence,
        rest: Callable[[Branch], Sequence[Any]],
        ranks: Sequence[int | None],
        source: str,
    ) -> Sequence[Any] | Branch:
        """The graph's outputs under both outcomes; or else the one branch to go on with.

        `rest(branch)` lowers the remaining nodes. `ranks` are those declared for the outputs.
        """
        b, fits = self._b, dict[bool, bool]()

        def trace(outcome: bool) -> Sequence[Value]:
            results = rest(divergence.then if outcome else divergence.otherwise)
            if not all(isinstance(result, Value) for result in results):
                raise UnsupportedError("a result is not a tensor")
            fits[outcome] = all(r in (None, v.rank) for r, v in zip(ranks, results, strict=True))
            self._left -= not outcome
            return results

        negated = b.bitwise_not(divergence.condition)
        reason = "the ranks of the model's tensors would change"
        if self._left > 0:
            try:
                with self._trial():
                    # The unlikely branch comes first: when it fails, nothing is lowered twice.
                    return b.cond(negated, lambda: trace(False), lambda: trace(True))
            except (InvalidModelError, UnsupportedError) as error:
                reason = str(error) if len(fits) < 2 else reason
        outcome = False not in fits or (True in fits and fits[True] >= fits[False])
        b.check(
            divergence.condition if outcome else negated,
            message=f"these inputs lead to a path that cannot run, at {source}: {reason}",
        )
        return divergence.then if outcome else divergence.otherwise
