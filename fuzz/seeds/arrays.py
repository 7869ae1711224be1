"""Arrays as `.npy` files of each version, byte order and layout, and as JSON."""

import io
import json
from collections.abc import Iterator
from itertools import cycle, islice, product

import numpy as np

_TYPES = ("?", "i1", ">u2", "<i8", "<f2", ">f4", "<f8")
_SHAPES = ((), (3,), (2, 0), (2, 3, 2))
_VERSIONS = ((1, 0), (2, 0), (3, 0))


def seeds(most: int) -> Iterator[bytes]:
    yield b'["nan", "-inf", Infinity, -1.5e3, 18446744073709551615]'
    cases = zip(product(_TYPES, _SHAPES), cycle(_VERSIONS))
    for index, ((dtype, shape), version) in enumerate(islice(cases, most)):
        array = np.random.default_rng(index).uniform(0, 100, shape).astype(dtype, order="F")
        np.lib.format.write_array(buffer := io.BytesIO(), array, version)
        yield buffer.getvalue()
        yield json.dumps(array.tolist()).encode()
