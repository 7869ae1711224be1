"""Valid cases of one operator, for those who need a few and not the conformance suite."""

import numpy as np

from nnhal.errors import InvalidModelError
from nnhal.graph.nodes import Operator, own_faults
from nnhal.graph.types import FLOAT32
from nnhal.ops.cases.draw import Draw, Sample

_ATTEMPTS = 300


def sample_of(definition: type[Operator], type: str | None = None, seed: int = 0) -> Sample:
    """A small case that `infer` accepts, by default on float32 or else on the first of `dtypes`."""
    type = type or str(FLOAT32 if FLOAT32 in definition.dtypes else definition.dtypes[0])
    for attempt in range(_ATTEMPTS):
        draw = Draw(type, "edge" if seed % 2 else "small", f"{definition.name} {seed} {attempt}")
        try:
            with np.errstate(all="ignore"), own_faults(definition, "cases"):
                sample: Sample = definition.cases(draw)
            types = [operand.type for operand in sample.operands]
            sample.op.check_arity(len(types))
            sample.op = sample.op.canonical(*types)
            sample.op.output_types(types)
        except InvalidModelError as error:
            last = error
        else:
            return sample
    raise InvalidModelError(f"no valid case came of `cases` of {definition.name}: {last}")
