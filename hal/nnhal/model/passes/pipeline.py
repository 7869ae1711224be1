"""The passes, in their order."""

from collections.abc import Mapping

from nnhal.graph.nodes import Graph
from nnhal.model.passes import affine, composites, identities, layout, quantization
from nnhal.model.passes.decomposition import without_package
from nnhal.model.passes.folding import fold, fold_but_keep_quantized
from nnhal.model.passes.rewriter import Rewriter, Rule

PASSES: dict[str, tuple[Rule, ...]] = {
    # First, because moving transposes would scatter the patterns.
    "composites": (
        without_package,
        fold_but_keep_quantized,
        *identities.RULES,
        layout.merge,
        *composites.RULES,
    ),
    "layout": (
        fold_but_keep_quantized,
        *identities.RULES,
        *layout.RULES,
        layout.through_quantization,
        affine.as_linear,
        affine.zero_padding,
    ),
    "quantization": (
        fold_but_keep_quantized,
        *identities.BASIC,
        *quantization.RULES,
        layout.before_padding,
    ),
    "fusion": (fold, *identities.RULES, layout.merge, *composites.RULES, *affine.RULES),
    "reshapes": (*identities.BASIC, layout.as_reshape),
}


def simplify(graph: Graph, pins: Mapping[str, str]) -> Graph:
    for rules in PASSES.values():
        graph = Rewriter(rules, pins).run(graph)
    return graph
