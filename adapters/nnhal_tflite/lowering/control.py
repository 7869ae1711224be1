"""Conditions, loops, calls and resource variables."""

from collections.abc import Sequence

from nnhal import InvalidModelError, UnsupportedError, Value
from nnhal_tflite.lowering.operation import Item, Operation, Resource, lowers, require


def _tensors(items: Sequence[Item]) -> list[Value]:
    values = [item for item in items if isinstance(item, Value)]
    if len(values) < len(items):
        raise UnsupportedError("only real tensors can depend on the path that a run takes")
    return values


def _assignable(op: Operation) -> list[str]:
    """The variables that the operator's subgraphs might change."""
    translator = op.translator
    for index in translator.file.reachable(*op.operator.subgraphs):
        subgraph = translator.file.subgraphs[index]
        assigns = any(operator.name == "ASSIGN_VARIABLE" for operator in subgraph.operators)
        if assigns or any(tensor.is_variable for tensor in subgraph.tensors):
            return list(translator.variables)
    return []


def _call(op: Operation, index: int, inputs: Sequence[Item], given: dict[str, Value]) -> list[Item]:
    """A subgraph's outputs, then what becomes of the `given` variables. No variable changes."""
    translator = op.translator
    outer = translator.variables
    translator.variables = outer | given
    try:
        outputs = translator.call(index, inputs)
        if len(translator.variables) > len(outer):
            raise UnsupportedError("a variable gets its first value inside a branch or a loop")
        return [*outputs, *(translator.variables[name] for name in given)]
    finally:
        translator.variables = outer


def _commit(op: Operation, names: Sequence[str], results: Sequence[Value]) -> Sequence[Value]:
    """Takes the variables off the end of `results`."""
    count = len(results) - len(names)
    op.translator.variables.update(zip(names, results[count:], strict=True))
    return results[:count]


@lowers("IF", options="If", stored=True)
def if_(op: Operation, condition: Value, *inputs: Item) -> Sequence[Value]:
    names, options = _assignable(op), op.options
    variables = {name: op.translator.variables[name] for name in names}
    results = op.b.cond(
        op.b.reshape(condition, shape=()),
        lambda: _tensors(_call(op, options.then_subgraph_index, inputs, variables)),
        lambda: _tensors(_call(op, options.else_subgraph_index, inputs, variables)),
    )
    return _commit(op, names, results)


@lowers("WHILE", options="While", stored=True)
def while_(op: Operation, *inputs: Item) -> Sequence[Item]:
    names, options = _assignable(op), op.options
    subgraph = op.translator.file.subgraphs[options.body_subgraph_index]
    require(len(subgraph.inputs) == len(subgraph.outputs) == len(inputs), "its body does not fit")
    # What the body only passes on is not carried, so that weights and axes stay constants.
    carried = [
        position
        for position, item in enumerate(inputs)
        if subgraph.inputs[position] != subgraph.outputs[position]
        and not isinstance(item, Resource)
    ]

    def merged(values: Sequence[Value]) -> list[Item]:
        changed = dict(zip(carried, values, strict=False))
        return [changed.get(position, item) for position, item in enumerate(inputs)]

    def call(index: int, values: Sequence[Value]) -> list[Item]:
        return _call(
            op, index, merged(values), dict(zip(names, values[len(carried) :], strict=True))
        )

    def condition(*values: Value) -> Value:
        going, *variables = _tensors(call(options.cond_subgraph_index, values))
        if variables != list(values[len(carried) :]):
            raise UnsupportedError("its condition changes a variable")
        return op.b.reshape(going, shape=())

    def body(*values: Value) -> list[Value]:
        results = call(options.body_subgraph_index, values)
        if any(
            isinstance(old, Resource) and old != new
            for old, new in zip(inputs, results, strict=False)
        ):
            raise UnsupportedError("its body changes which variable a handle stands for")
        return _tensors([*(results[position] for position in carried), *results[len(inputs) :]])

    start = _tensors([inputs[position] for position in carried])
    start += [op.translator.variables[name] for name in names]
    return merged(_commit(op, names, op.b.while_loop(condition, body, start)))


@lowers("STABLEHLO_COMPOSITE", options="StableHLOComposite", stored=True)
def composite(op: Operation, *inputs: Item) -> Sequence[Item]:
    return op.translator.call(op.options.decomposition_subgraph_index, inputs)


@lowers("CALL_ONCE", options="CallOnce")
def call_once(op: Operation) -> Sequence[Item]:
    """Its subgraph has given the variables their first values before anything is lowered."""
    return ()


@lowers("VAR_HANDLE", options="VarHandle")
def var_handle(op: Operation) -> Resource:
    return Resource(f"variable:{op.options.container}:{op.options.shared_name}")


def _name(handle: Item) -> str:
    if not isinstance(handle, Resource):
        raise InvalidModelError("its first input must be a variable's handle")
    return handle.name


@lowers("READ_VARIABLE", stored=True)
def read_variable(op: Operation, handle: Item) -> Value:
    if _name(handle) not in op.translator.variables:
        raise UnsupportedError(f"'{_name(handle)}' is read before anything gives it a value")
    return op.translator.variables[_name(handle)]


@lowers("ASSIGN_VARIABLE", stored=True)
def assign_variable(op: Operation, handle: Item, _: Item) -> Sequence[Item]:
    # A variable holds bare integers: each tensor that reads it states their quantization.
    op.translator.variables[_name(handle)] = op.raw(1)
    return ()
