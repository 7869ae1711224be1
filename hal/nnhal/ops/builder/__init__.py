"""Adds operators to a graph.

Decompositions are written with it, so it imports no definition that has one: its methods find
their operators in the registry.
"""

from nnhal.ops.builder.control import ControlMethods


class GraphBuilder(ControlMethods):
    """What a decomposition gets: `nnhal.Builder` without a model's inputs, outputs and states."""
