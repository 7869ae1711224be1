"""Files from `compiled.save`, with the JSON that C never reads replaced by the target's choices."""

import tempfile
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

import nnhal
from fuzz.seeds.models import models

_SIGNATURE = b'{"__metadata__":{"nnhal.format":'
_JSON_SIZE = 120
# As in native/application.c: nothing, a cache of partitions, and one of tuning results.
_CHOICES = (0, 1, 2)


def seeds(most: int) -> Iterator[bytes]:
    options = nnhal.Options(devices=["sample", "cpu"], precision=nnhal.Precision.RELAXED)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "seed.nnhal")
        for model, prepared in islice(product(models(), (False, True)), most):
            with nnhal.compile(model, options=options) as compiled:
                compiled.save(path, prepared=prepared)
            data = path.read_bytes()
            tensors = data[8 + int.from_bytes(data[:8], "little") :]
            for choices in _CHOICES[: 1 if prepared else None]:
                json = (_SIGNATURE + bytes([choices])).ljust(_JSON_SIZE, b"\0")
                yield _JSON_SIZE.to_bytes(8, "little") + json + tensors
