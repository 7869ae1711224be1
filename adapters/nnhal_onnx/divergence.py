"""Conditions whose two outcomes no single tensor type can hold.

PyTorch exports `x.squeeze(axis)` of a symbolic size as an `If` whose branches differ in rank. What
follows such a node moves into both branches. Usually only one of them makes sense there, and the
condition becomes a check.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal_onnx.builder import Branch, Builder, Divergence

# Each outcome lowers the nodes that follow once more. Beyond this many, the first branch holds.
MOST_OUTCOMES = 64


class Forks:
    def __init__(self, b: Builder, trial: Callable[[], AbstractContextManager[None]]) -> None:
        self._b, self._trial = b, trial
        self._left = MOST_OUTCOMES - 1

    def settle(self, lower: Branch, ranks: Sequence[int | None]) -> Sequence[Any]:
        """The outputs of a graph that may diverge. `ranks` are those declared for them."""
        while True:
            try:
                return lower()
            except Divergence as divergence:
                with self._b.source(divergence.source):
                    outcome = self._fork(divergence, ranks)
            if not callable(outcome):
                return outcome
            lower = outcome

    def _fork(self, divergence: Divergence, ranks: Sequence[int | None]) -> Sequence[Any] | Branch:
        """The outputs under both outcomes; or else the one branch to go on with."""
        b, fits = self._b, dict[bool, bool]()

        def trace(outcome: bool) -> Sequence[Value]:
            results = self.settle(divergence.then if outcome else divergence.otherwise, ranks)
            if not all(isinstance(result, Value) for result in results):
                raise UnsupportedError("a result is not a tensor")
            fits[outcome] = all(r in (None, v.rank) for r, v in zip(ranks, results, strict=True))
            return results

        negated = b.bitwise_not(divergence.condition)
        reason = (
            f"its tensors' ranks depend on their sizes in more than {MOST_OUTCOMES} ways. "
            "Fix the inputs' sizes, or state the axes to squeeze."
        )
        if self._left > 0:
            self._left -= 1
            try:
                with self._trial():
                    # The unlikely branch comes first: when it fails, nothing is lowered twice.
                    return b.cond(negated, lambda: trace(False), lambda: trace(True))
            except (InvalidModelError, UnsupportedError) as error:
                reason = str(error) if len(fits) < 2 else "the ranks of its outputs would change"
        outcome = False not in fits or (True in fits and fits[True] >= fits[False])
        b.check(
            divergence.condition if outcome else negated,
            message=f"these inputs lead to a path that cannot run at {divergence.source}: {reason}",
        )
        return divergence.then if outcome else divergence.otherwise
