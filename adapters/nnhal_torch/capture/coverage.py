"""Traces a module for all the sizes that `dynamic_shapes` allows.

One trace, at sizes of 2 or more, covers most. The module is traced again for a size of 1 if its
code asks about that, and for a size of 0, where asking leaves no sign.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import sympy
import torch

from nnhal import Builder, InvalidArgumentError, Symbol, UnsupportedError
from nnhal.adapter import Dim, Expr, Shape
from nnhal_torch.capture import trees
from nnhal_torch.capture.calling import Arguments
from nnhal_torch.capture.declarations import Declaration, evaluate, finite
from nnhal_torch.capture.equivalence import agree
from nnhal_torch.capture.export import ExportError, export
from nnhal_torch.capture.trace import Trace, holds
from nnhal_torch.translation.sizes import Sizes

_MOST_TRACES = 16


@dataclass
class Path:
    """A trace to run wherever it or one of its `twins`, which compute the same, covers a call."""

    trace: Trace
    twins: list[Trace] = field(default_factory=list)


def cover(
    module: torch.nn.Module, arguments: Arguments, declared: Declaration
) -> tuple[list[Shape], list[Path]]:
    """The inputs' shapes, as far as tracing settled them, and the paths; the general one first."""
    general, sizes, shapes = _general_trace(module, arguments, declared)
    symbols = {s.name: s for shape in shapes for d in shape for s in getattr(d, "symbols", ())}
    paths, traces = [Path(general)], [general]

    def covered(sizes: Mapping[str, int]) -> bool:
        return any(trace.covers(_at(shapes, sizes)) for trace in traces)

    pending = [declared.example, *_neighbours(sizes, symbols, declared.unnamed)]
    pending += _whole_slices(general, shapes, sizes)
    failed: list[set[tuple[str, int]]] = []
    while pending and len(traces) + len(failed) < _MOST_TRACES:
        sizes = min(pending, key=lambda x: x != declared.example and 0 in x.values())
        pending.remove(sizes)
        small = {name: sizes[name] for name in symbols if sizes[name] < 2}
        if covered(sizes) or any(cause <= small.items() for cause in failed):
            continue
        try:
            trace = export(module, arguments, _at(shapes, sizes), dynamic_axes(shapes, small))
        except UnsupportedError:
            failed.append(set(small.items()))
            continue
        traces.append(trace)
        if not _joinable(general, trace):
            continue
        wide = {name: _wider(sizes[name], symbol) for name, symbol in symbols.items()} | small
        points = [_at(shapes, sizes), _at(shapes, wide)]
        if same := next((path for path in paths if agree(path.trace, trace, points)), None):
            same.twins.append(trace)
        elif not _is_empty(trace):
            paths.append(Path(trace))
        if not _is_empty(trace):
            pending += _neighbours(sizes, symbols, declared.unnamed)
    return shapes, paths


def _general_trace(
    module: torch.nn.Module, arguments: Arguments, declared: Declaration
) -> tuple[Trace, dict[str, int], list[Shape]]:
    failures: list[ExportError | InvalidArgumentError] = []
    found = []
    for sizes, fixed in _attempts(declared):
        try:
            dynamic = dynamic_axes(declared.shapes, fixed)
            trace = export(module, arguments, _at(declared.shapes, sizes), dynamic)
            found.append((trace, sizes, _settled(trace, arguments, declared)))
        except (ExportError, InvalidArgumentError) as error:
            failures.append(error)
        else:
            if _relates_sizes_as_the_example(trace, arguments):
                return found[-1]
    if found:
        return found[0]
    raise next((x for x in failures if isinstance(x, InvalidArgumentError)), failures[-1])


def _relates_sizes_as_the_example(trace: Trace, arguments: Arguments) -> bool:
    """Growing a size can change which of two is the greater, and with that the code's path."""
    values = trace.substitution([x.shape for x in arguments.examples])
    between = [guard for guard in trace.guards if len(guard.free_symbols) > 1]
    return holds(between, values)


def _attempts(declared: Declaration) -> Iterator[tuple[dict[str, int], set[str]]]:
    """Sizes to trace at, each with the symbols to hold fixed.

    A size of 1 broadcasts, so it must grow for the trace to be general. But it may be tied to
    other sizes, or be 1 by design.
    """
    example = declared.example
    small = {name for name, size in example.items() if size < 2}

    def grown(names: set[str], times: int = 0, plus: int = 0) -> dict[str, int]:
        wanted = example | {name: max(example[name] * times + plus, 2) for name in names}
        return {
            n: min(wanted[n], symbol.max or wanted[n]) for n, symbol in declared.symbols.items()
        }

    yield grown(small), set()
    if small:
        yield grown(set(example), times=1, plus=2), set()
        yield grown(set(example), times=2), set()
        if by_design := small & declared.optional:
            yield grown(small - by_design), by_design
        yield example, set()


def _settled(trace: Trace, arguments: Arguments, declared: Declaration) -> list[Shape]:
    """The declared shapes, with the relations and the upper bounds that tracing found."""
    axes = list(trace.axes(declared.shapes))
    limits = _upper_bounds(trace)
    symbols = dict(declared.symbols)
    for expr, dim in axes:
        if isinstance(dim, Symbol) and expr in limits and limits[expr] >= (dim.example or 0):
            high = min(limits[expr], symbols[dim.name].max or limits[expr])
            symbols[dim.name] = Symbol(dim.name, dim.min, high, dim.example)

    def bounded(dim: Dim) -> Dim:
        if not isinstance(dim, Expr):
            return dim
        (name,) = (symbol.name for symbol in dim.symbols)
        offset = dim.evaluate({name: 0})
        return symbols[name] * (dim.evaluate({name: 1}) - offset) + offset

    def unnamed(dim: Dim) -> bool:
        return isinstance(dim, Symbol) and dim.name in declared.unnamed

    found = Sizes(Builder())
    for expr, dim in sorted(axes, key=lambda axis: unnamed(axis[1])):
        if expr.is_Symbol:
            found.dims.setdefault(expr, bounded(dim))
    settled = []
    for expr, dim in axes:
        if expr.is_Integer and isinstance(dim, Expr) and str(dim) not in declared.optional:
            raise InvalidArgumentError(
                f"dynamic_shapes lets '{dim}' vary, but the module's code fixes it at {expr}. "
                "Leave it out, or change the code that needs the size as a Python number."
            )
        implied = found.polynomial(expr) if unnamed(dim) else None
        settled.append(bounded(dim) if implied is None else implied)
    dims = iter(settled)
    shapes = [tuple(next(dims) for _ in shape) for shape in declared.shapes]
    if _at(shapes, declared.example) != [tuple(x.shape) for x in arguments.examples]:
        raise InvalidArgumentError(f"the module needs the shapes {shapes}, unlike the example's")
    return shapes


def _upper_bounds(trace: Trace) -> dict[sympy.Symbol, int]:
    limits = {s: finite(span.upper) for s, span in trace.program.range_constraints.items()}
    for guard in trace.guards:
        # Slicing a table of positions to the input's length leaves `min(table, length) == length`.
        if isinstance(guard, sympy.Eq):
            limits |= {s: n for s in guard.free_symbols if (n := _slice_length(guard, s))}
    return {symbol: limit for symbol, limit in limits.items() if limit is not None}


def _neighbours(
    sizes: dict[str, int], symbols: Mapping[str, Symbol], unnamed: set[str]
) -> Iterator[dict[str, int]]:
    """`sizes` with one of them made 1 or 0."""
    for name, symbol in symbols.items():
        if sizes[name] > 1 and (symbol.min or 0) <= 1:
            yield sizes | {name: 1}
        if sizes[name] > 1 and not symbol.min:
            # Unnamed sizes that are equal, such as those of all layers' caches, are empty together.
            equal = [n for n in unnamed & symbols.keys() if sizes[n] == sizes[name]]
            yield sizes | dict.fromkeys(equal if name in equal else [name], 0)


def _whole_slices(
    trace: Trace, shapes: Sequence[Shape], sizes: dict[str, int]
) -> Iterator[dict[str, int]]:
    """`sizes` with one of them so small that a slice such as `[:5]` takes all of its axis.

    PyTorch asks about that to learn whether the slice is contiguous.
    """
    for expr, dim in dict(trace.axes(shapes)).items():
        if isinstance(dim, Symbol):
            lengths = (_slice_length(x, expr) for x in trace.guards if isinstance(x, sympy.Ne))
            yield from (sizes | {dim.name: n} for n in lengths if n and n >= (dim.min or 0))


def _slice_length(guard: sympy.Basic, symbol: sympy.Basic) -> int | None:
    """`n`, if the guard compares `symbol` with `min(n, symbol)`."""
    for least, other in (guard.args, guard.args[::-1]):
        if other == symbol and type(least).__name__ == "Min" and least.args[1:] == (symbol,):
            return int(least.args[0]) if least.args[0].is_Integer else None
    return None


def _is_empty(trace: Trace) -> bool:
    """Whether no result has any element, which is not worth a condition in the model."""
    results = trace.example_results
    return all(any(isinstance(n, int) and n == 0 for n in getattr(x, "shape", ())) for x in results)


def _joinable(general: Trace, other: Trace) -> bool:
    """Whether one model can give the results of both."""

    def kinds(trace: Trace) -> list[object]:
        results = trace.example_results
        return [(x.dtype, x.ndim) if isinstance(x, torch.Tensor) else type(x) for x in results]

    # As text, since a constant 1 is neither 1.0 nor True.
    same_structure = repr(trees.slots(general.results)) == repr(trees.slots(other.results))
    return bool(same_structure and kinds(general) == kinds(other))


def _wider(size: int, symbol: Symbol) -> int:
    return min(7 * size + 3, symbol.max or 7 * size + 3)


def _at(shapes: Sequence[Shape], sizes: Mapping[str, int]) -> list[tuple[int, ...]]:
    return [tuple(evaluate(dim, sizes) for dim in shape) for shape in shapes]


def dynamic_axes(shapes: Sequence[Shape], fixed: Container[str]) -> list[list[bool]]:
    return [
        [any(s.name not in fixed for s in getattr(dim, "symbols", ())) for dim in shape]
        for shape in shapes
    ]
