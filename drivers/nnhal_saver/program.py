"""The text of `saver_output.c`, in the vocabulary that `runtime.c` defines."""

import itertools
import math
import string
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from nnhal.driver import ELEMENT_TYPES, Array, FlatGraph, Graph, Node, Settings

_PLAIN = frozenset((string.ascii_letters + string.digits + " _.,:/+-=[]").encode())
_C_NAMES = {row.number: row.c_name for row in ELEMENT_TYPES.values()}
_INTS, _FLOATS = 1, 2
_PRIORITIES = {-1: "LOW", 0: "MEDIUM", 1: "HIGH"}


class Span(NamedTuple):
    """Bytes in `params.bin`, with their 128-bit XXH3."""

    offset: int
    size: int
    checksum: str


def opening(params_header: str) -> str:
    runtime = files(__package__).joinpath("runtime.c").read_text("ascii")
    return f"{runtime}\nconst char params_header[] = {literal(params_header)};\n"


def literal(text: str) -> str:
    """All text from outside is written by this function, and none in a comment."""
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in data) + '"'


def call(number: int, function: str, arguments: Iterable[str], definitions: str) -> str:
    return f"\n{definitions}CALL({number}) {{ {function}({', '.join(arguments)}); }}\n"


def result(number: int, status: str, outputs: Sequence[Span]) -> str:
    return f"RETURNED({number}, NNHAL_{status.upper()}, {spans(outputs)});\n"


def span(data: Span) -> str:
    return f"{{{data.offset}, {data.size}}}"


def spans(listed: Sequence[Span]) -> str:
    return f"SPANS({', '.join(map(span, listed))})" if listed else "NULL"


def execution(priority: int, deadline_ns: int | None, timed: bool) -> str:
    rank = f"NNHAL_PRIORITY_{_PRIORITIES[priority]}"
    return f"{rank}, /* deadline */ {deadline_ns or 0}, /* timed */ {timed:d}"


def setup(name: str, settings: Settings, backend: str, forward: str, tuning: Span) -> str:
    """`settings` has the backend's options. Those that no C driver could take are left out."""
    fields = [
        "sizeof(nnhal_settings)",
        f".precision = NNHAL_PRECISION_{settings.precision.upper()}",
        f".threads = {settings.threads}",
        f".preference = NNHAL_PREFERENCE_{settings.preference.upper()}",
        f".tuning_seconds = {_number(settings.tuning_seconds)}",
    ]
    if settings.target:
        fields.append(f".target = {literal(settings.target)}")
    if options := list(filter(None, itertools.starmap(_option, settings.options.items()))):
        fields.append(f"OPTIONS({len(options)}, {', '.join(options)})")
    listed = ",\n     ".join(fields)
    return (
        f"static const Setup {name} = {{\n    {{{listed}}},\n"
        f"    .backend = {literal(backend)}, .forward = {literal(forward)}, "
        f".tuning = {span(tuning)}}};\n"
    )


def graph(
    name: str,
    recorded: Graph,
    constants: Mapping[int, Span],
    store: Callable[[Array], Span],
) -> str:
    """Written from the flat form, so that it is exactly what a C driver is given."""
    owner = FlatGraph(recorded)
    flat = owner.pointer
    drivers = sorted({kernel.driver for node in recorded.nodes for kernel in node.op.kernels})
    views = {driver: FlatGraph(recorded, driver) for driver in drivers}
    tensors = [
        f"/* {index} */ {_tensor(flat.tensors[index], constants, store)}"
        for index in range(flat.tensor_count)
    ]
    operations = [
        _operation(flat.operations[i], node, _kernels(views, i))
        for i, node in enumerate(recorded.nodes)
    ]
    fields = [
        "sizeof(nnhal_graph)",
        _pointers("tensor", tensors),
        _pointers("operation", operations),
        _ends(flat),
    ]
    return f"static const nnhal_graph {name} = {{\n    " + ",\n    ".join(fields) + "};\n"


def _pointers(kind: str, items: Sequence[str]) -> str:
    lines = "".join(f"\n        {item}," for item in items or ["NULL"])
    listed = f"(const nnhal_{kind} *const[]){{{lines}\n    }}"
    return f".{kind}_count = {len(items)},\n    .{kind}s = {listed}"


def _tensor(tensor: Any, constants: Mapping[int, Span], store: Callable[[Array], Span]) -> str:
    fields = [_C_NAMES[tensor.dtype], _list("SHAPE", tensor.shape[0 : tensor.rank])]
    if (given := tensor.quantization) and given.axis < 0:
        fields.append(f"PER_TENSOR({np.float32(given.scales[0])!s}f, {given.zero_points[0]})")
    elif given:
        scales = store(np.fromiter(given.scales[0 : given.count], np.float32))
        zero_points = store(np.fromiter(given.zero_points[0 : given.count], np.int32))
        fields.append(
            f"PER_AXIS({given.axis}, {given.count}, {scales.offset}, {zero_points.offset})"
        )
    if tensor.constant_id:
        data = constants[tensor.constant_id]
        fields.append(f"CONSTANT({tensor.constant_id}u, {data.offset}, {data.size})")
    return f"TENSOR({', '.join(fields)})"


def _kernels(views: Mapping[str, FlatGraph], index: int) -> list[str]:
    """Those of a custom operator for all drivers, since the program may be given any."""
    found = []
    for driver, view in views.items():
        operation = view.pointer.operations[index]
        if kernel := operation.kernel:
            head = (literal(driver), literal(_text(kernel.path)), f"{kernel.dtypes:#x}")
            found.append(_list("KERNEL", kernel.layouts[0 : operation.input_count], *head))
    return found


def _operation(operation: Any, node: Node, kernels: Sequence[str]) -> str:
    number = f"NNHAL_OP_{node.op.method.upper() if operation.number else 'CUSTOM'}"
    texts = (literal(_text(operation.domain)), literal(_text(operation.name)))
    attributes = [_attribute(operation.attributes[i]) for i in range(operation.attribute_count)]
    listed = f"ATTRIBUTES({len(attributes)}, {', '.join(attributes) or 'NULL'})"
    if kernels:
        listed += f", KERNELS({', '.join(kernels)})"
    return (
        f"OPERATION({literal(', '.join(node.origins))}, {number}, {', '.join(texts)}, "
        f"{operation.version}, {_ends(operation)},\n                  {listed})"
    )


def _ends(struct: Any) -> str:
    inputs, outputs = struct.inputs[0 : struct.input_count], struct.outputs[0 : struct.output_count]
    return f"{_list('INPUTS', inputs)}, {_list('OUTPUTS', outputs)}"


def _attribute(attribute: Any) -> str:
    name = literal(_text(attribute.name))
    if attribute.kind == _INTS:
        return _list("INTS", attribute.ints[0 : attribute.count], name)
    if attribute.kind == _FLOATS:
        return _list("FLOATS", attribute.floats[0 : attribute.count], name)
    return f"STRING({name}, {literal(_text(attribute.string))})"


def _option(name: str, value: Any) -> str | None:
    if isinstance(value, str):
        return f"STRING({literal(name)}, {literal(value)})"
    items = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, int) and -(2**63) <= item < 2**63 for item in items):
        return _list("INTS", items, literal(name))
    if all(isinstance(item, int | float) for item in items):
        return _list("FLOATS", map(float, items), literal(name))
    return None


def _list(macro: str, numbers: Iterable[float], *before: str) -> str:
    if items := list(map(_number, numbers)):
        return f"{macro}({', '.join([*before, *items])})"
    return f"NO_{macro}({', '.join(before)})" if before else f"NO_{macro}"


def _number(number: float) -> str:
    if isinstance(number, int):
        return "INT64_MIN" if number == -(2**63) else f"{number:d}"
    if math.isfinite(number):
        return repr(float(number))
    return "NAN" if math.isnan(number) else "-" * (number < 0) + "INFINITY"


def _text(characters: Any) -> str:
    found = itertools.takewhile(b"\0".__ne__, (characters[i] for i in itertools.count()))
    return b"".join(found).decode(errors="replace")
