"""What a new operator computes until its author replaces it, in each language of its project.

The total is the first input's square, plus the other inputs and the numeric attributes. Output `k`
is the total plus `k`. Integers and flags are computed in 64 bits, and wrap around.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nnhal.cli.projects.outline import Outline, literal
from nnhal.graph.attributes import Attribute
from nnhal.graph.types import DTYPES, DType

_EXAMPLES: dict[str, Any] = {"int": 2, "float": 0.5, "bool": True, "str": "text"}
_OPENCL_TYPES = {"int": "long", "float": "REAL", "bool": "int", "str": "uchar"}


def _block(lines: Iterable[str], depth: int) -> str:
    return "\n".join(" " * 4 * depth + line for line in lines)


def _terms(outline: Outline) -> list[Attribute]:
    """The attributes that join the sum. The others are only passed to the kernels."""
    kinds = ("int", "bool", *["float"] * all(dtype.kind == "f" for dtype in outline.dtypes))
    numbers = [a for a in outline.attributes if a.kind in kinds and not a.many]
    # An attribute such as a limit, which is huge by default, would drown the inputs.
    return [a for a in numbers if math.isfinite(a.default or 0) and abs(a.default or 0) < 100]


def _sum(outline: Outline, tensor: Callable[[str], str], number: Callable[[str], str]) -> str:
    first, *others = map(tensor, outline.inputs)
    return " + ".join([f"{first} * {first}", *others, *(number(a.name) for a in _terms(outline))])


def _offset(total: str, k: int) -> str:
    return f"{total} + {k}" if k else total


def _unused(name: str, outline: Outline) -> str:
    return _unused(f"{name}_", outline) if name in outline.inputs + outline.outputs else name


def _has_integers(outline: Outline) -> bool:
    return any(dtype.kind != "f" for dtype in outline.dtypes)


def _examples(outline: Outline) -> dict[str, Any]:
    """A value for each attribute that needs one."""
    needed = (a for a in outline.attributes if a.default is None)
    return {a.name: (_EXAMPLES[a.kind],) * 2 if a.many else _EXAMPLES[a.kind] for a in needed}


def _field(attribute: Attribute) -> str:
    hint = f"tuple[{attribute.kind}, ...]" if attribute.many else attribute.kind
    default = "" if attribute.default is None else f" = {literal(attribute.default)}"
    return f"    {attribute.name}: {hint}{default}\n"


def _inference(outline: Outline) -> list[str]:
    first, *others = outline.inputs
    a, b = _unused("a", outline), _unused("b", outline)
    lines = []
    for other in others:
        lines += [
            f"ops.require({other}.dtype == {first}.dtype, "
            f'"{first} and {other} differ in their element types")',
            f'ops.require({other}.rank == {first}.rank, "{first} and {other} differ in rank")',
            f"for {a}, {b} in zip({first}.shape, {other}.shape):",
            f'    ops.same_dim({a}, {b}, "the sizes of {first} and {other}")',
        ]
    lines += [f"{y} = ops.TensorType({first}.dtype, {first}.shape)" for y in outline.outputs]
    return [*lines, f"return {', '.join(outline.outputs)}"]


def _reference(outline: Outline) -> list[str]:
    first, lines = outline.outputs[0], []
    if _has_integers(outline):
        lines = [f'if {outline.inputs[0]}.dtype.kind != "f":']
        lines += [f"    {x} = {x}.astype(np.int64)" for x in outline.inputs]
    lines.append(f"{first} = {_sum(outline, str, 'self.{}'.format)}")
    lines += [f"{y} = {first} + {k}" for k, y in enumerate(outline.outputs) if k]
    return [*lines, f"return {', '.join(outline.outputs)}"]


def _decomposition(outline: Outline) -> list[str]:
    (x, *others), first, lines = outline.inputs, outline.outputs[0], []
    results, dtype = list(outline.outputs), _unused("dtype", outline)
    if _has_integers(outline):
        lines = [f"{dtype} = {x}.dtype", f'if {dtype}.kind != "f":']
        lines += [f"    {name} = builder.cast({name}, dtype=np.int64)" for name in outline.inputs]
        results = [f"builder.cast({y}, dtype={dtype})" for y in results]
    lines.append(f"{first} = builder.mul({x}, {x})")
    terms = [*others, *(f"self.{a.name}" for a in _terms(outline))]
    lines += [f"{first} = builder.add({first}, {term})" for term in terms]
    lines += [f"{y} = builder.add({first}, {k})" for k, y in enumerate(outline.outputs) if k]
    return [*lines, f"return {', '.join(results)}"]


def _cases(outline: Outline) -> list[str]:
    first, *others = outline.inputs
    # `draw.operator` would take `axis` for one of the first input's, whatever its type.
    odd = [a for a in outline.attributes if a.name == "axis" and (a.many or a.kind != "int")]
    values = _examples(outline)
    fixed = "".join(f", axis={literal(values.get(a.name, a.default))}" for a in odd)
    return [
        f"{first} = draw.first(draw.shape())",
        *(f"{other} = draw.tensor({first}.shape)" for other in others),
        f"return ops.Sample(draw.operator(cls, {first}.rank{fixed}), {', '.join(outline.inputs)})",
    ]


def prototype(outline: Outline) -> dict[str, str]:
    fields = "".join(map(_field, outline.attributes))
    layouts = ", ".join(f'"{name}": "dense"' for name in outline.inputs)
    return {
        "FORMULA": f"{outline.outputs[0]} = {_sum(outline, str, str)}",
        "NUMPY_IMPORT": "import numpy as np\n" * _has_integers(outline),
        "FIELDS": fields and f"{fields}\n",
        "DTYPES": literal(tuple(map(str, outline.dtypes))),
        "LAYOUTS": f"{{{layouts}}}",
        "INPUTS": ", ".join(outline.inputs),
        "INFERENCE": _block(_inference(outline), 2),
        "REFERENCE": _block(_reference(outline), 2),
        "DECOMPOSITION": _block(_decomposition(outline), 2),
        "CASES": _block(_cases(outline), 2),
    }


def _crossing(attribute: Attribute) -> str:
    return {"float": "floats", "str": "string"}.get(attribute.kind, "ints")


def _task(outline: Outline, dtype: DType) -> str:
    stored = {
        "bool": "uint8_t",
        "float16": "uint16_t",
        "float32": "float",
        "float64": "double",
    }.get(dtype.name, f"{dtype}_t")
    wide = "uint64_t" if dtype.kind != "f" else "double" if stored == "double" else "float"
    load, store = "{}_data[i]", "{}"
    if dtype == np.float16:
        load, store = "nnhal_from_half({}_data[i])", "nnhal_to_half({})"
    elif dtype.kind != "f":
        load = "(uint64_t){}_data[i]"
        store = "{} != 0" if dtype.kind == "b" else f"({stored})({{}})"
    lines = [
        *(
            f"const {stored} *{x}_data = call->inputs[{k}]->data;"
            for k, x in enumerate(outline.inputs)
        ),
        *(f"{stored} *{y}_data = call->outputs[{k}]->data;" for k, y in enumerate(outline.outputs)),
        *(
            f"const {wide} {a.name}_value = ({wide})call->attributes[{k}]->{_crossing(a)}[0];"
            for k, a in enumerate(outline.attributes)
            if a in _terms(outline)
        ),
        "for (int64_t i = begin; i < end; i++) {",
        f"    const {wide} total = {_sum(outline, load.format, '{}_value'.format)};",
        *(
            f"    {y}_data[i] = {store.format(_offset('total', k))};"
            for k, y in enumerate(outline.outputs)
        ),
        "}",
    ]
    head = f"static void compute_{dtype}("
    return (
        f"{head}const nnhal_cpu_call *call, const void *argument, int64_t begin,\n"
        f"{' ' * len(head)}int64_t end, void *scratch) {{\n{_block(lines, 1)}\n}}\n"
    )


def cpu_kernel(outline: Outline) -> dict[str, str]:
    codes = {dtype: f"NNHAL_{dtype.name.upper()}" for dtype in outline.dtypes}
    notes = "".join(
        f"/* {a.name} is call->attributes[{k}]->{_crossing(a)}"
        f"{', and their number is its count' if a.many else '[0]' * (a.kind != 'str')}. */\n"
        for k, a in enumerate(outline.attributes)
        if a not in _terms(outline)
    )
    return {
        "HALF_INCLUDE": "#include <nnhal/half.h>\n" * (np.dtype("float16") in outline.dtypes),
        "ATTRIBUTE_NOTES": notes and f"{notes}\n",
        "TASKS": "\n".join(_task(outline, dtype) for dtype in outline.dtypes),
        "TASK_TABLE": _block((f"[{code}] = compute_{dtype}," for dtype, code in codes.items()), 2),
        "DTYPE_MASK": " | ".join(f"1 << {code}" for code in codes.values()),
        "INPUT_COUNT": str(len(outline.inputs)),
        "OUTPUT_COUNT": str(len(outline.outputs)),
        "ATTRIBUTE_SIGNATURE": ",".join(f"{a.name}:{_crossing(a)}" for a in outline.attributes),
    }


def _opencl_parameter(attribute: Attribute) -> str:
    name, element = attribute.name, _OPENCL_TYPES[attribute.kind]
    if attribute.many or attribute.kind == "str":
        return f"global const {element} *{name}_items, const int {name}_length"
    return f"const {element} {name}_value"


def opencl_kernel(outline: Outline) -> dict[str, str]:
    parameters = [
        "const int count",
        *(f"global const STORED *{x}_data, global const int *{x}_shape" for x in outline.inputs),
        *(f"global STORED *{y}_data, global const int *{y}_shape" for y in outline.outputs),
        *map(_opencl_parameter, outline.attributes),
    ]
    wide, cast = ("WIDE", "(WIDE)") if _has_integers(outline) else ("T", "")
    total = _sum(outline, f"{cast}LOAD({{}}_data, i)".format, f"{cast}{{}}_value".format)
    stores = (f"STORE({y}_data, i, {_offset('total', k)});" for k, y in enumerate(outline.outputs))
    return {
        "OPENCL_PARAMETERS": ",\n".join(f"    {parameter}" for parameter in parameters),
        "OPENCL_BODY": _block([f"const {wide} total = {total};", *stores], 1),
    }


def _by_hand(outline: Outline) -> tuple[Sequence[Any], Sequence[Any]]:
    dtype, given = outline.dtypes[0], _examples(outline)
    inputs = [np.array([0, 1, 2 + k % 3]).astype(dtype) for k in range(len(outline.inputs))]
    wide = [x.astype(np.float64 if dtype.kind == "f" else np.int64) for x in inputs]
    total = (
        wide[0] ** 2 + sum(wide[1:]) + sum(given.get(a.name, a.default) for a in _terms(outline))
    )
    outputs = [total + k for k in range(len(outline.outputs))]
    rounded = [y.round(10) if dtype.kind == "f" else y.astype(dtype) for y in outputs]
    return [x.tolist() for x in inputs], [y.tolist() for y in rounded]


def tests(outline: Outline) -> dict[str, str]:
    wrong_dtype = next((dtype for dtype in DTYPES if dtype not in outline.dtypes), None)
    inputs, outputs = _by_hand(outline)
    dtype = outline.dtypes[0]
    keywords = [f"{name}={literal(value)}" for name, value in _examples(outline).items()]
    refusal = (
        "\ndef test_verification_refuses_another_element_type():\n"
        "    with pytest.raises(nnhal.InvalidModelError):\n"
        f'        outputs_for("{wrong_dtype}", [2, 3])\n\n'
    )
    return {
        "FIRST_DTYPE": str(dtype),
        "INPUT_NAMES": literal(outline.inputs),
        "EXAMPLE_ATTRIBUTES": ", ".join(keywords),
        "EXAMPLE_ARGUMENTS": ", ".join([*["tensor"] * len(inputs), *keywords]),
        "REFUSAL_TEST": refusal * (wrong_dtype is not None),
        "CASE_INPUTS": _block((f'np.array({x}, "{dtype}"),' for x in inputs), 3),
        "CASE_OUTPUTS": str(outputs),
    }
