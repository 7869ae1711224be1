"""A model in a pickle: the content of its file, and its source's way of being called."""

import pickle
import warnings

import cloudpickle
import numpy as np

from nnhal.graph.types import Array
from nnhal.model import file
from nnhal.model.network import Network
from nnhal.model.structure import Caller

# The tensors stay arrays, so that protocol 5 can pass them with no copy.
Packed = tuple[dict[str, str], dict[str, Array], bytes | None]
_LOSS = "so its copy is called like a model from a file"


def pack(network: Network, compiled: file.Compiled | None, caller: Caller | None) -> Packed:
    metadata, tensors = file.serialize(network)
    if compiled:
        file.attach(metadata, tensors, compiled)
    try:
        pickled = None if caller is None else cloudpickle.dumps(caller)
    except Exception as error:
        warnings.warn(f"the model's signature cannot be pickled ({error}), {_LOSS}", stacklevel=3)
        pickled = None
    return metadata, {name: np.asarray(x, order="C") for name, x in tensors.items()}, pickled


def unpack(packed: Packed) -> tuple[file.Stored, Caller | None]:
    metadata, tensors, pickled = packed
    views = {name: np.require(x, requirements="A").view() for name, x in tensors.items()}
    for view in views.values():
        view.flags.writeable = False
    try:
        caller = None if pickled is None else pickle.loads(pickled)
    except (ImportError, AttributeError) as error:
        warnings.warn(f"the model's signature cannot be had here ({error}), {_LOSS}", stacklevel=3)
        caller = None
    return file.restore(metadata, views, "the pickled model"), caller
