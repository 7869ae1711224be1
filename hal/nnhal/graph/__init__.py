"""The graph: sizes, tensor types, nodes, and what an operator definition is."""
