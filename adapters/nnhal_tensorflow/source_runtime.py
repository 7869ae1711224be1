"""Runs a file in TensorFlow, or in Keras."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from nnhal import Model
from nnhal.adapter import Array, Request, SourceResults, trees
from nnhal_tensorflow import formats
from nnhal_tensorflow.graph.protos import Port
from nnhal_tensorflow.sources import saved_model, stored


def run(request: Request, model: Model, inputs: Mapping[str, Array]) -> SourceResults:
    reader, outputs = formats.reader_of(request.source), [x.name for x in model.outputs]
    if reader not in ("frozen", "saved_model"):
        return _in_keras(request.source, [inputs[x.name] for x in model.inputs])
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        load = _frozen if reader == "frozen" else _saved_model
        fed, read = load(session, request, [*inputs], outputs)
        results = session.run(read, dict(zip(fed, inputs.values(), strict=True)))
    return SourceResults(f"TensorFlow {tf.__version__}", list(map(np.asarray, results)))


def _frozen(
    session: Any, request: Request, inputs: Sequence[str], outputs: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Loads the graph, and gives the names of its tensors for these inputs and outputs."""
    graph = stored.parse(request.source, tf.compat.v1.GraphDef(), "a TensorFlow graph")
    tf.import_graph_def(graph, name="")
    return [str(Port.parse(x)) for x in inputs], [str(Port.parse(y)) for y in outputs]


def _saved_model(
    session: Any, request: Request, inputs: Sequence[str], outputs: Sequence[str]
) -> tuple[list[str], list[str]]:
    file, meta, signature = saved_model.chosen(request)
    tf.compat.v1.saved_model.load(session, [*meta.meta_info_def.tags], str(file.parent))
    return [signature.inputs[x].name for x in inputs], [signature.outputs[y].name for y in outputs]


def _in_keras(path: Path, tensors: Sequence[Array]) -> SourceResults:
    import keras

    network = keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    declared = getattr(getattr(network, "_functional", network), "input", tensors[0])
    results = network(trees.fill(trees.split(declared)[0], tensors), training=False)
    outputs = [np.asarray(y) for y in trees.split(results)[1].values()]
    return SourceResults(f"Keras {keras.__version__}", outputs)
