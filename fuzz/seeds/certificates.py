"""The stored certificates, with options of each kind, in each encoding."""

import json
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

_STORED = Path(__file__).parents[2] / "tests/conformance"
_OPTIONS = {"name": 'é\n"😀', "rates": [0.1, -2.5e-7, 1e22], "on": True, "unset": None}


def seeds(most: int) -> Iterator[bytes]:
    encodings = ("utf-8", "utf-8-sig", "utf-16", "utf-16-be")
    forms = product(({}, _OPTIONS), (True, False), encodings, (1, 2))
    for options, escaped, encoding, version in islice(forms, most):
        content = json.loads((_STORED / f"certificate-{version}.json").read_text())
        yield json.dumps({**content, "options": options}, ensure_ascii=escaped).encode(encoding)
