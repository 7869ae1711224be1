"""Programs with each kind of step."""

from collections.abc import Iterator
from itertools import islice

import nnhal
from fuzz.seeds.models import models
from nnhal.compiler.compiled_model import program_of


def seeds(most: int) -> Iterator[bytes]:
    for model in islice(models(), most):
        with nnhal.compile(
            model, options=nnhal.Options(devices=["cpu"], fallback=False)
        ) as compiled:
            yield program_of(compiled).data.tobytes()
