"""Recognises how TensorFlow's converter writes one item of a list, as Keras's RNN loops do.

It spells `rows[i] = item` as `concat(rows[:i], item, rows[i + 1:])`. Taken literally, that gives
each round of a loop shapes of its own, and drivers would prepare again for each.
"""

from nnhal import Value
from nnhal_tflite.file import tensors
from nnhal_tflite.lowering.operation import Operation


def replaced_row(op: Operation) -> Value | None:
    """The result of the concatenation `op` as a scatter, if it has that form."""

    def operands(index: int, name: str, count: int) -> tuple[int, ...]:
        producer = op.subgraph.producers.get(index)
        if producer is None or producer.name != name or len(producer.inputs) != count:
            raise LookupError
        if producer.is_custom or producer.options.fields.get("fused_activation_function"):
            raise LookupError
        return producer.inputs

    def constant(index: int) -> list[int]:
        tensor = op.subgraph.tensors[index]
        if index in op.computed or not tensors.is_constant(tensor):
            raise LookupError
        return list(tensors.content(tensor).ravel().tolist())

    def leading(index: int) -> tuple[int, list[int]]:
        """The scalar that a vector starts with, and the constants after it."""
        first, others = operands(index, "CONCATENATION", 2)
        return operands(first, "RESHAPE", 2)[0], constant(others)

    if len(op.inputs) != 3 or op.options.axis != 0:
        return None
    try:
        whole, start, head_size = operands(op.operator.inputs[0], "SLICE", 3)
        same, tail_start, tail_size = operands(op.operator.inputs[2], "SLICE", 3)
        (position, head_rest), (following, zeros) = leading(head_size), leading(tail_start)
        base, step = operands(following, "ADD", 2)
        to_the_end, *tail_rest = constant(tail_size)
        plain = not any([*constant(start), *zeros]) and constant(step) == [1] and to_the_end == -1
        rows, index = op.computed[whole], op.computed[position]
    except LookupError:
        return None
    item = op.stored(1)
    if not (plain and (same, base) == (whole, position) and isinstance(index, Value)):
        return None
    if not isinstance(rows, Value) or item.shape != (1, *rows.shape[1:]) or index.type.size != 1:
        return None
    sizes = zip([*head_rest, *tail_rest], rows.shape[1:] * 2, strict=True)
    if any(taken not in (-1, size) for taken, size in sizes):
        return None
    place = op.b.reshape(index, shape=[1, 1])
    return op.b.scatter_nd(op.real(rows), place, op.real(item), wrap_negative=False)
