"""Reads the calling convention, the sizes and the guards off an `ExportedProgram`."""

import math
from inspect import Parameter, Signature
from typing import Any

import sympy
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from nnhal import Builder, Symbol, UnsupportedError
from nnhal.adapter import Shape
from nnhal_torch.capture import trees
from nnhal_torch.capture.calling import Arguments
from nnhal_torch.capture.declarations import finite
from nnhal_torch.capture.trace import Trace, expression, guards_of, linear_form
from nnhal_torch.internals import pytree, stored_guards, symbolic_shapes
from nnhal_torch.translation.sizes import Sizes


def read(program: torch.export.ExportedProgram) -> tuple[Arguments, list[Shape], Trace]:
    signature = program.graph_signature
    nodes = {node.name: node for node in program.graph.nodes}

    def examples(specs: Any, kind: Any) -> list[Any]:
        wanted = [spec.arg for spec in specs if spec.kind == kind]
        return [
            x.value if isinstance(x, ConstantArgument) else nodes[x.name].meta["val"]
            for x in wanted
        ]

    spec = program.call_spec
    flat = examples(signature.input_specs, InputKind.USER_INPUT)
    args, kwargs = pytree.tree_unflatten(flat, spec.in_spec)
    named = program.module_call_graph[0].signature.forward_arg_names
    names = named or [*(f"input_{place}" for place in range(len(args))), *kwargs]
    parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    arguments = Arguments(Signature(parameters), args, kwargs)
    if not all(isinstance(example, torch.Tensor) for example in arguments.examples):
        raise UnsupportedError("the program has a dynamic int as an input; pass it as a tensor")
    outputs = examples(signature.output_specs, OutputKind.USER_OUTPUT)
    trace = Trace(program, trees.flatten(pytree.tree_unflatten(outputs, spec.out_spec))[0], ())
    trace.guards = guards_of(trace.inputs) or _stored_guards(program, names, args, kwargs, flat)
    return arguments, _shapes(trace, arguments), trace


def _shapes(trace: Trace, arguments: Arguments) -> list[Shape]:
    sizes = Sizes(Builder())
    axes = [
        (f"{name}_{axis}", size)
        for name, example in zip(arguments.names, trace.inputs, strict=True)
        for axis, size in enumerate(example.shape)
    ]
    for default, size in sorted(axes, key=lambda axis: not expression(axis[1]).is_Symbol):
        form = linear_form(expression(size))
        if form and form[0] not in sizes.dims:
            sizes.dims[form[0]] = _symbol(trace.program, size, default)

    def shape(name: str, example: torch.Tensor) -> Shape:
        dims = [sizes.polynomial(expression(size)) for size in example.shape]
        return tuple(Symbol(f"{name}_{i}") if dim is None else dim for i, dim in enumerate(dims))

    return list(map(shape, arguments.names, trace.inputs))


def _symbol(program: torch.export.ExportedProgram, size: torch.SymInt, default: str) -> Symbol:
    """The symbol in `size`. Its name is the user's, unless the program was saved and loaded."""
    env = size.node.shape_env
    (symbol,) = size.node.expr.free_symbols
    sources = (source.name for source in env.var_to_sources.get(symbol, ()))
    given = (env.source_name_to_debug_name.get(source, source) for source in sources)
    name = next((name for name in given if name.isidentifier()), None)
    span = program.range_constraints.get(symbol) or env.var_to_range[symbol]
    low = int(max(span.lower, 0))
    # Export reports 2 as the least size of an unnamed axis, and still accepts 0 and 1 for it.
    low = 0 if low == 2 and name is None else low
    example = env.backed_var_to_val.get(symbol)
    return Symbol(name or default, low, finite(span.upper), example and int(example))


def _stored_guards(
    program: torch.export.ExportedProgram, names: list[str], args: Any, kwargs: Any, flat: Any
) -> list[sympy.Basic]:
    """A file holds guards as Python expressions on the arguments, `L`."""
    given = dict(zip(names, [*args, *kwargs.values()], strict=True))
    starred = {name.rpartition("_")[0] for name in names if name.endswith("_0")}
    for star in starred - given.keys():
        given[star] = [x for name, x in given.items() if name.rpartition("_")[0] == star]
    scope = {
        **symbolic_shapes.SYMPY_INTERP,
        "math": math,
        "min": torch.sym_min,
        "max": torch.sym_max,
    }
    scope["L"] = {"args": args, "kwargs": kwargs, "flat_args": flat, **given}
    guards = []
    for code in stored_guards(program):
        try:
            guards.append(eval(code, scope))
        except Exception as error:
            raise UnsupportedError(
                f"cannot enforce the program's guard {code}: {error!r}"
            ) from None
    # `and` and `or` ask for the truth of their left side, which leaves that as a guard.
    asked = guards_of([x for x in flat if isinstance(x, torch.Tensor)])
    return [*asked, *(x.node.expr for x in guards if isinstance(x, torch.SymBool))]
