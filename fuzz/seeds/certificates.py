"""The stored certificate, with options of each kind, in each encoding."""

import json
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

_STORED = Path(__file__).parents[2] / "tests/conformance/certificate-1.json"
_OPTIONS = {"name": 'é\n"😀', "rates": [0.1, -2.5e-7, 1e22], "on": True, "unset": None}


def seeds(most: int) -> Iterator[bytes]:
    content = json.loads(_STORED.read_text())
    forms = product(({}, _OPTIONS), (True, False), ("utf-8", "utf-8-sig", "utf-16", "utf-16-be"))
    for options, escaped, encoding in islice(forms, most):
        yield json.dumps({**content, "options": options}, ensure_ascii=escaped).encode(encoding)
