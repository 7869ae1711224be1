"""Many small nodes of one operator, whose sizes and attributes coincide in many ways.

Shortcuts hang on such coincidences: a result of the input's shape, an operand that fits either end
of another, an aligned size with an unaligned start. Of a crowd of drawn nodes, a case keeps those
that together have the most pairs of such traits. No node reads another.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import is_float
from nnhal.ops import Draw, Form, Sample, Steering
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.neighbours import with_all_digits
from nnhal_conformance.cases.net import Net

_DRAWN, _KEPT = 68, 20
# Data of few values, which tie with each other.
_TIES = ((-0.0, 0.0, -1.0), (-0.0, 0.0, 1.0), (1.0, 2.0))
_FORMS = (
    *(Form(rank, side=side) for rank in (2, 3, 4) for side in (2, 3, 4)),
    *(Form(4, 4), Form(4, 8, 2), Form(3, 4), Form(2, 4, 4), Form(4, side=1), None, None, None),
)


def coincidences(definition: type[ops.Operator], draw: Draw) -> Case:
    seed, net = draw.integer(0, 2**30), Net(draw)
    crowd: dict[Sample, set[Hashable]] = {}
    for number in range(_DRAWN):
        steering = Steering(_FORMS[number % len(_FORMS)], plain=number % 3 * 0.25, most=2**11)
        theme: Any = {5: "special", 6: "patterned"}.get(number % 7, "lean")
        with suppress(nnhal.InvalidModelError):
            own = Draw(draw.type, theme, f"{seed} {number}", 0, None, steering)
            sample = definition.cases(own)
            if draw.type == "float32" and own.chance(0.3):
                sample.op = with_all_digits(sample.op)
            ties, x = own.pick(*_TIES, *[()] * 8), sample.operands[0]
            if ties and is_float(x.data.dtype):
                x.data = np.array(own.rng.choice(ties, x.shape), x.data.dtype)
            crowd[sample] = set(itertools.combinations([ties, *_traits(sample)], 2))
    seen: set[Hashable] = set()
    while crowd and len(net.nodes) < _KEPT:
        sample = max(crowd, key=lambda sample: len(crowd[sample] - seen))
        pairs = crowd.pop(sample)
        # An operand that must be reported would end the run of all the others.
        with suppress(nnhal.InvalidModelError, nnhal.InvalidArgumentError):
            node = net.node(sample)
            net.add(node, net.results(node))
            seen |= pairs
    if not net.nodes:
        raise nnhal.InvalidModelError("no node came of it")
    return net.case()


def _traits(sample: Sample) -> Iterator[Hashable]:
    types = [x.type for x in sample.operands]
    sample.op.check_arity(len(types))
    op = sample.op.canonical(*types)
    result = op.output_types(types)[0].static_shape
    for name, value in op.attributes.items():
        items = value if isinstance(value, tuple) else (value,)
        yield name, tuple(map(_kind, items[-1:])), len(set(items)) > 1
    yield "result", len(result), tuple(map(_kind, result[-1:]))
    for place, x in enumerate(sample.operands[:4]):
        ends = x.shape == result[: x.rank], x.shape == result[len(result) - x.rank :]
        yield place, "fits", *ends, x.rank == len(result), x.data.size == math.prod(result)
        yield place, "sizes", tuple(map(_kind, x.shape[-1:])), len(set(x.shape)) == 1
        yield place, "constant", x.constant
    yield "alike", tuple(a.shape == b.shape for a, b in itertools.pairwise(sample.operands[:4]))


def _kind(item: Any) -> Hashable:
    if isinstance(item, bool) or not isinstance(item, int | float) or item in (0, 1):
        return item
    return "negative" if item < 0 else "aligned" if item % 4 == 0 else "other"
