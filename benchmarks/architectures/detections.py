"""A detector's queries are a set: rounding reorders those that it ranks by nearly equal scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

Arrays = Sequence[npt.NDArray[Any]]


def matched(actual: Arrays, expected: Arrays) -> Arrays:
    """`actual` with each sample's queries in the order of `expected`, one order for all outputs.

    The first output is of batch x queries x classes. Any other has its queries on that axis too.
    """
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return actual
    batch, queries = expected[0].shape[:2]

    def has_queries(x: Any) -> bool:
        return bool(x.ndim > 2 and (len(x), x.shape[-2]) == (batch, queries))

    def rows(outputs: Arrays, sample: int) -> Any:
        parts = [np.moveaxis(x[sample], -2, 0) for x in outputs if has_queries(x)]
        return np.nan_to_num(np.hstack([x.reshape(queries, -1) for x in parts])).clip(-1e4, 1e4)

    costs = (cdist(rows(expected, sample), rows(actual, sample)) for sample in range(batch))
    orders = [linear_sum_assignment(cost)[1] for cost in costs]
    return [
        np.stack([sample[..., order, :] for sample, order in zip(x, orders, strict=True)])
        if has_queries(x)
        else x
        for x in actual
    ]
