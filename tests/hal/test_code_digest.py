"""The digest of a Python driver follows all of its own code, and no other."""

import importlib
import sys

import pytest

from nnhal.driver import code_digest, identity, sources

DRIVER = "from nnhal_reference import ReferenceDriver\nclass Acme(ReferenceDriver): pass\n"
LAYOUTS = {
    "a sibling": ("acme", {"acme.py": "import os, acme_math as m\n", "acme_math.py": ""}),
    "one that is imported late, through another": (
        "acme",
        {
            "acme.py": "def later():\n    from acme_a import (  # why\n        x,\n    )\n",
            "acme_a.py": "import importlib\nx = importlib.import_module('acme_b')\n",
            "acme_b.py": "",
        },
    ),
    "another package": (
        "acme",
        {"acme/__init__.py": "import acme_b\n", "acme_b/__init__.py": "", "acme_b/k.cl": ""},
    ),
    "a namespace": ("acme.npu", {"acme/npu.py": "from . import tiles\n", "acme/tiles.py": ""}),
    "the same distribution": (
        "acme",
        {
            "acme.py": "import acme_vendor, acme_math\n",
            "acme_vendor.py": "",
            "acme-1.dist-info/RECORD": "acme.py,,\nacme_math.py,,\n",
            "acme_math.py": "",
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_change_to_imported_code_changes_the_digest(layout, tmp_path, monkeypatch):
    module, files = LAYOUTS[layout]
    root = tmp_path / ("site-packages" if "distribution" in layout else "src")
    for index, (name, text) in enumerate(({**files, "acme_vendor.py": ""}).items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + DRIVER * (not index))
    monkeypatch.syspath_prepend(root)
    try:
        driver = importlib.import_module(module).Acme()

        def digest_after_changing(name):
            (root / name).write_text("# changed\n")
            identity._first_digest.cache_clear()
            return code_digest(driver)

        first = code_digest(driver)
        assert digest_after_changing("acme_vendor.py") == first
        assert digest_after_changing(list(files)[-1]) != first
    finally:
        sources._folders_of.cache_clear()
        for name in [name for name in sys.modules if name.startswith("acme")]:
            del sys.modules[name]
