import graphlib
import tomllib
from pathlib import Path

import grimp

ROOT = Path(__file__).parent.parent


def test_no_modules_import_each_other_in_a_circle():
    """Imports in functions and under `TYPE_CHECKING` count too."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    graph = grimp.build_graph(*settings["tool"]["importlinter"]["root_packages"], cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("nnhal.graph.nodes") < order.index("nnhal.ops") < order.index("nnhal")
