"""A program as text."""

from collections.abc import Iterator
from typing import Any

from nnhal.graph.constraints import ARGUMENT
from nnhal.program.graphs import read_attributes
from nnhal.program.program import Program
from nnhal.program.tables import Reader, code

_STEPS = "partition kernel write_sizes read_sizes set_sizes require check move branch jump"
_KERNELS = "iota non_zero non_max_suppression unique bit_cast"
_STEP_NAMES = {code(f"STEP_{name.upper()}"): name for name in _STEPS.split()}
_KERNEL_NAMES = {code(f"KERNEL_{name.upper()}"): name for name in _KERNELS.split()}


def listing(program: Program) -> Iterator[str]:
    """`%` marks a tensor, and `$` a constant one."""
    for role, span in (("input", program.header.inputs), ("output", program.header.outputs)):
        for port in program.rows("ports", span):
            yield f"{role} {program.string(port.name)!r}: {_typed(program, port.tensor)}"
    for state in program.states:
        before, after = _typed(program, state.before), _name(program, state.after)
        yield f"state {program.string(state.name)!r}: {before}, then {after}"
    for index, step in enumerate(program.steps):
        yield f"{index:4}  {_line(program, step, _action(program, step))}"
        yield from _constraints(program, program.rows("constraints", step.constraints))
    for index, graph in enumerate(program.stored_graphs):
        device = program.device_of(index)
        where = program.string(device.name) + ", for the host" * program.is_for_host(index)
        kept = ", once for each set of sizes" * program.has_flag(index, "FROM_SHAPES")
        inputs, outputs = (
            ", ".join(_typed(graph, port.tensor) for port in graph.rows("ports", span))
            for span in (graph.header.inputs, graph.header.outputs)
        )
        yield f"partition {index} on {where}{kept}: ({inputs}) -> ({outputs})"
        yield from _constraints(graph, graph.constraints)
        for row in graph.operations:
            given = (f"{k}={list(v)}" for k, v in read_attributes(graph, row).items())
            yield f"      {_line(graph, row, ' '.join([graph.string(row.name), *given]))}"
    for export in program.exported():
        sizes = program.sizes(export.partition, export.sizes)
        yield f"prepared: partition {export.partition} {sizes}, {export.attachment.data.size} bytes"


def _name(unit: Reader, tensor: int) -> str:
    return f"{'$' if unit.tensors[tensor].constant else '%'}{tensor}"


def _typed(unit: Reader, tensor: int) -> str:
    return f"{_name(unit, tensor)} {unit.type(tensor)}"


def _line(unit: Reader, row: Any, action: str) -> str:
    inputs = ", ".join(_name(unit, tensor) for tensor in unit.rows("operands", row.inputs))
    outputs = ", ".join(_typed(unit, tensor) for tensor in unit.rows("operands", row.outputs))
    names = ", ".join(unit.names(row.origins))
    return (
        f"{outputs} = " * bool(outputs)
        + action
        + f" ({inputs})" * bool(inputs)
        + f"  # {names}" * bool(names)
    )


def _action(program: Program, step: Any) -> str:
    name = _STEP_NAMES[step.kind]
    words = [_KERNEL_NAMES[step.operand] if name == "kernel" else name]
    words += [str(step.operand)] * (name in ("partition", "branch", "jump"))
    words += [repr(program.string(step.operand))] if name == "check" else []
    symbols = [program.symbol(index) for index in program.rows("symbol_refs", step.symbols)]
    words += [f"{symbols} <-"] * bool(symbols)
    words += ["appending to inputs"] * (name == "partition" and bool(step.dims.count))
    return " ".join(words + [str(list(program.shape(step.dims)))] * bool(step.dims.count))


def _constraints(unit: Reader, rows: Any) -> Iterator[str]:
    for row in rows:
        message = unit.string(row.message)
        for dim in unit.shape(row.arguments):
            message = message.replace(ARGUMENT, str(dim), 1)
        holds = " or ".join(f"{dim} == 0" for dim in unit.shape(row.zeros))
        yield f"      unless {holds}: {message}"
