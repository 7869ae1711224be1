"""How large a model may be, so that a small file cannot ask for endless time or memory.

`docs/trust.md` lists these. Stored weights have no limit in total: they cost what their file does.
"""

from dataclasses import dataclass

from nnhal.errors import InvalidModelError


@dataclass
class Limit:
    most: int
    unit: str

    def check(self, amount: int, subject: object, spare: int = 0) -> None:
        """Refuses an `amount` above the limit. `spare` raises the limit for this once."""
        if amount > self.most + spare:
            shown = f"{amount:,}" if amount < 10**30 else "countless"
            raise InvalidModelError(
                f"{subject!s:.200} has {shown} {self.unit}, "
                f"and nnhal's limit is {self.most + spare:,}"
            )


# With those of subgraphs, and after a file's functions are inlined.
OPERATORS = Limit(500_000, "operators")
RANK = Limit(32, "axes")
# Of conditions and loops, of calls in a file, and of the structure of outputs.
NESTING = Limit(32, "levels of nesting")
# An empty axis counts as one of size 1, since strides are products of the other sizes.
TENSOR_BYTES = Limit(1 << 40, "bytes")
# What is computed before the first call, and what a file stores in a sparse or shared form.
FOLDING = Limit(1 << 29, "elements to compute from constants")
# Each stored element adds this to FOLDING: weights are unpacked, scaled and transposed.
FOLDING_PER_STORED = 32
# Of a list that is gone through one by one: sizes, parts of a split, taps of an unrolled window.
ENTRIES = Limit(1 << 16, "entries")
# A symbolic size, written out in its canonical form.
SIZE_LENGTH = Limit(1 << 16, "characters")
SIZE_DEPTH = Limit(20, "levels of nested functions")
SIZE_FACTOR = Limit(256, "bits in a factor")
