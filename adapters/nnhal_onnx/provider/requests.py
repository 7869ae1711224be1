"""What the provider's library calls."""

import mmap

import numpy as np
import onnx

import nnhal
from nnhal.plugin import Request, answering, claim, compile_and_offer, decoded
from nnhal_onnx.inputs import free_inputs
from nnhal_onnx.provider.graph import OnnxGraph


@answering
def claim_nodes(request: Request) -> None:
    claim(request, OnnxGraph(request.subject["graph"], request.subject["is_final"]))


@answering
def compile_again(request: Request) -> None:
    """For inputs that contradict the declared shapes, or that override an initializer."""
    subject = request.subject
    with mmap.mmap(subject["source"], 0, access=mmap.ACCESS_READ) as data:
        model = onnx.ModelProto.FromString(data[:])
    graph = model.graph
    shapes = {decoded(name): shape for name, shape in subject["shapes"].items()}
    for index in reversed(range(len(graph.initializer) if subject["overridden"] else 0)):
        if any(info.name == graph.initializer[index].name for info in graph.input):
            del graph.initializer[index]
    for info in free_inputs(graph):
        declared, found = info.type.tensor_type.shape.dim, shapes[info.name]
        if len(declared) != len(found):
            info.type.tensor_type.ClearField("shape")
        for dim, size in zip(declared, found, strict=False):
            if dim.HasField("dim_value") and dim.dim_value != size:
                dim.dim_param = ""
    examples = {info.name: np.broadcast_to(0, shapes[info.name]) for info in free_inputs(graph)}
    compile_and_offer(request, nnhal.convert(model, kwargs=examples), ())
