"""For plugins that put nnhal underneath another runtime: choosing and compiling pieces of a graph.

`hal/runtime/plugin` is their other half.
"""

from nnhal.plugin.claiming import claim, compile_and_offer
from nnhal.plugin.host_graph import Group, HostGraph, HostNode
from nnhal.plugin.request import Request, answering, decoded, library_path, viewed
from nnhal.plugin.settings import settings_of

__all__ = [
    "Group",
    "HostGraph",
    "HostNode",
    "Request",
    "answering",
    "claim",
    "compile_and_offer",
    "decoded",
    "library_path",
    "settings_of",
    "viewed",
]
