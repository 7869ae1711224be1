"""From an nnhal graph to an OpenVINO model."""

from collections.abc import Sequence
from typing import Any

from nnhal.driver import Node, Value
from nnhal_openvino.emitter import Emitter, Tensor
from nnhal_openvino.library import runtime
from nnhal_openvino.lowerings import lowers


def translate(
    emit: Emitter, nodes: Sequence[Node], wanted: Sequence[Value], inputs: Sequence[Value] = ()
) -> Any:
    """A model whose outputs start with `wanted`, none empty.

    Its inputs are `inputs`, then any other that the nodes read, such as `emit.sizes`.
    """
    for value in inputs:
        emit.plain(value)
    lowers.translate(emit, nodes, wanted)
    results = [emit.op.result(emit.stored(value)) for value in wanted]
    model = runtime().Model(results, list(emit.inputs.values()), "partition")
    if emit.on_cpu:
        _isolate_transposes(emit, model)
        _unfuse_products(model)
    return model


def _isolate_transposes(emit: Emitter, model: Any) -> None:
    """Gives a copy of its own to each transpose whose source has other readers.

    The CPU turns a transpose before a windowed operator into a view, and that view reads the wrong
    memory if a reshape is another view of the same source.
    """
    for node in model.get_ops():
        if node.get_type_name() == "Transpose" and _is_shared(source := node.input_value(0)):
            perm = node.input_value(1).get_node().data.tolist()
            if perm[:2] == [0, len(perm) - 1] and len(perm) >= 3:
                # OpenVINO would optimize a plain copy away.
                zero, one = emit.ints([0]), emit.ints([1])
                longer = emit.op.pad(emit.reshape(source, [-1]), zero, one, "constant")
                flat = emit.op.slice(longer, zero, emit.ints([-1]), one)
                copy = emit.op.reshape(flat, emit.shape_of(source), special_zero=False)
                node.input(0).replace_source_output(copy.output(0))


def _is_shared(source: Tensor) -> bool:
    node = source.get_node()
    viewed = node.get_type_name() in ("Reshape", "Transpose") and _is_shared(node.input_value(0))
    return viewed or len(source.get_target_inputs()) > 1


def _unfuse_products(model: Any) -> None:
    """Keeps a vector along axis 1 out of the matrix product before it, beyond three axes.

    The CPU would apply it along the last axis. It removes any reshape that is put between the two,
    but fuses nothing across an output.
    """
    for product in (node for node in model.get_ops() if node.get_type_name() == "MatMul"):
        tensor = product.output(0)
        while len(readers := tensor.get_target_inputs()) == 1:
            node = next(iter(readers)).get_node()
            if node.get_type_name() in ("MatMul", "Convolution", "Result"):
                break
            shape = _sizes(node.output(0))
            if len(shape) > 3 and any(_is_vector(x, shape) for x in node.input_values()):
                model.add_outputs(tensor)
                break
            tensor = node.output(0)


def _is_vector(tensor: Tensor, shape: list[int]) -> bool:
    """Whether it is a constant that broadcasts to `shape` from axis 1 alone."""
    own, vector = _sizes(tensor), [shape[1], *[1] * (len(shape) - 2)]
    constant = tensor.get_node().get_type_name() == "Constant"
    if constant and shape[1] < 0 and len(own) >= len(vector):
        vector[0] = own[-len(vector)]
    return constant and vector[0] > 1 and own in (vector, [1, *vector])


def _sizes(tensor: Tensor) -> list[int]:
    """With -1 for a size that is not known."""
    return [size.get_length() if size.is_static else -1 for size in tensor.get_partial_shape()]
