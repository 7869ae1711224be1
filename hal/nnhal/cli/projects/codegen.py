"""What a new operator computes until its author replaces it, in each language of its project.

The total is the first input's square, plus the other inputs and the numeric attributes. Output `k`
is the total plus `k`. Integers and flags are computed in 64 bits, and wrap around.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nnhal.cli.projects.signature import Signature, literal
from nnhal.graph.attributes import Attribute
from nnhal.graph.types import DTYPES, ELEMENT_TYPES, HALVES, DType, is_float

_EXAMPLES: dict[str, Any] = {"int": 2, "float": 0.5, "bool": True, "str": "text"}
_OPENCL_TYPES = {"int": "long", "float": "REAL", "bool": "int", "str": "uchar"}


def _block(lines: Iterable[str], depth: int) -> str:
    return "\n".join(" " * 4 * depth + line for line in lines)


def _terms(spec: Signature) -> list[Attribute]:
    """The attributes that join the sum. The others are only passed to the kernels."""
    kinds = ("int", "bool", *["float"] * all(is_float(dtype) for dtype in spec.dtypes))
    numbers = [a for a in spec.attributes if a.kind in kinds and not a.many]
    # An attribute such as a limit, which is huge by default, would drown the inputs.
    return [a for a in numbers if math.isfinite(a.default or 0) and abs(a.default or 0) < 100]


def _sum(spec: Signature, tensor: Callable[[str], str], number: Callable[[str], str]) -> str:
    first, *others = map(tensor, spec.inputs)
    return " + ".join([f"{first} * {first}", *others, *(number(a.name) for a in _terms(spec))])


def _offset(total: str, k: int) -> str:
    return f"{total} + {k}" if k else total


def _unused(name: str, spec: Signature) -> str:
    return _unused(f"{name}_", spec) if name in spec.inputs + spec.outputs else name


def _has_integers(spec: Signature) -> bool:
    return any(not is_float(dtype) for dtype in spec.dtypes)


def _examples(spec: Signature) -> dict[str, Any]:
    """A value for each attribute that needs one."""
    needed = (a for a in spec.attributes if a.default is None)
    return {a.name: (_EXAMPLES[a.kind],) * 2 if a.many else _EXAMPLES[a.kind] for a in needed}


def _field(attribute: Attribute) -> str:
    hint = f"tuple[{attribute.kind}, ...]" if attribute.many else attribute.kind
    default = "" if attribute.default is None else f" = {literal(attribute.default)}"
    return f"    {attribute.name}: {hint}{default}\n"


def _inference(spec: Signature) -> list[str]:
    first, *others = spec.inputs
    a, b = _unused("a", spec), _unused("b", spec)
    lines = []
    for other in others:
        lines += [
            f"ops.require({other}.dtype == {first}.dtype, "
            f'"{first} and {other} differ in their element types")',
            f'ops.require({other}.rank == {first}.rank, "{first} and {other} differ in rank")',
            f"for {a}, {b} in zip({first}.shape, {other}.shape):",
            f'    ops.same_dim({a}, {b}, "the sizes of {first} and {other}")',
        ]
    lines += [f"{y} = ops.TensorType({first}.dtype, {first}.shape)" for y in spec.outputs]
    return [*lines, f"return {', '.join(spec.outputs)}"]


def _reference(spec: Signature) -> list[str]:
    first, lines = spec.outputs[0], []
    if _has_integers(spec):
        lines = [f'if {spec.inputs[0]}.dtype.kind != "f":']
        lines += [f"    {x} = {x}.astype(np.int64)" for x in spec.inputs]
    lines.append(f"{first} = {_sum(spec, str, 'self.{}'.format)}")
    lines += [f"{y} = {first} + {k}" for k, y in enumerate(spec.outputs) if k]
    return [*lines, f"return {', '.join(spec.outputs)}"]


def _decomposition(spec: Signature) -> list[str]:
    (x, *others), first, lines = spec.inputs, spec.outputs[0], []
    results, dtype = list(spec.outputs), _unused("dtype", spec)
    if _has_integers(spec):
        lines = [f"{dtype} = {x}.dtype", f'if {dtype}.kind in "biu":']
        lines += [f"    {name} = builder.cast({name}, dtype=np.int64)" for name in spec.inputs]
        results = [f"builder.cast({y}, dtype={dtype})" for y in results]
    lines.append(f"{first} = builder.mul({x}, {x})")
    terms = [*others, *(f"self.{a.name}" for a in _terms(spec))]
    lines += [f"{first} = builder.add({first}, {term})" for term in terms]
    lines += [f"{y} = builder.add({first}, {k})" for k, y in enumerate(spec.outputs) if k]
    return [*lines, f"return {', '.join(results)}"]


def _cases(spec: Signature) -> list[str]:
    first, *others = spec.inputs
    # `draw.operator` would take `axis` for one of the first input's, whatever its type.
    odd = [a for a in spec.attributes if a.name == "axis" and (a.many or a.kind != "int")]
    values = _examples(spec)
    fixed = "".join(f", axis={literal(values.get(a.name, a.default))}" for a in odd)
    return [
        f"{first} = draw.first(draw.shape())",
        *(f"{other} = draw.tensor({first}.shape)" for other in others),
        f"return ops.Sample(draw.operator(cls, {first}.rank{fixed}), {', '.join(spec.inputs)})",
    ]


def prototype(spec: Signature) -> dict[str, str]:
    fields = "".join(map(_field, spec.attributes))
    layouts = ", ".join(f'"{name}": "dense"' for name in spec.inputs)
    return {
        "FORMULA": f"{spec.outputs[0]} = {_sum(spec, str, str)}",
        "NUMPY_IMPORT": "import numpy as np\n" * _has_integers(spec),
        "FIELDS": fields and f"{fields}\n",
        "DTYPES": literal(tuple(map(str, spec.dtypes))),
        "LAYOUTS": f"{{{layouts}}}",
        "INPUTS": ", ".join(spec.inputs),
        "INFERENCE": _block(_inference(spec), 2),
        "REFERENCE": _block(_reference(spec), 2),
        "DECOMPOSITION": _block(_decomposition(spec), 2),
        "CASES": _block(_cases(spec), 2),
    }


def _crossing(attribute: Attribute) -> str:
    return {"float": "floats", "str": "string"}.get(attribute.kind, "ints")


def _task(spec: Signature, dtype: DType) -> str:
    stored = ELEMENT_TYPES[dtype].c_type
    wide = "uint64_t" if not is_float(dtype) else "double" if stored == "double" else "float"
    load, store = "{}_data[i]", "{}"
    if dtype in HALVES:
        name = "half" if dtype == np.float16 else "bfloat16"
        load, store = f"nnhal_from_{name}({{}}_data[i])", f"nnhal_to_{name}({{}})"
    elif not is_float(dtype):
        load = "(uint64_t){}_data[i]"
        store = "{} != 0" if dtype.kind == "b" else f"({stored})({{}})"
    lines = [
        *(
            f"const {stored} *{x}_data = call->inputs[{k}]->data;"
            for k, x in enumerate(spec.inputs)
        ),
        *(f"{stored} *{y}_data = call->outputs[{k}]->data;" for k, y in enumerate(spec.outputs)),
        *(
            f"const {wide} {a.name}_value = ({wide})call->attributes[{k}]->{_crossing(a)}[0];"
            for k, a in enumerate(spec.attributes)
            if a in _terms(spec)
        ),
        "for (int64_t i = begin; i < end; i++) {",
        f"    const {wide} total = {_sum(spec, load.format, '{}_value'.format)};",
        *(
            f"    {y}_data[i] = {store.format(_offset('total', k))};"
            for k, y in enumerate(spec.outputs)
        ),
        "}",
    ]
    head = f"static void compute_{dtype}("
    return (
        f"{head}const nnhal_cpu_call *call, const void *argument, int64_t begin,\n"
        f"{' ' * len(head)}int64_t end, void *scratch) {{\n{_block(lines, 1)}\n}}\n"
    )


def cpu_kernel(spec: Signature) -> dict[str, str]:
    codes = {dtype: f"NNHAL_{dtype.name.upper()}" for dtype in spec.dtypes}
    notes = "".join(
        f"/* {a.name} is call->attributes[{k}]->{_crossing(a)}"
        f"{', and their number is its count' if a.many else '[0]' * (a.kind != 'str')}. */\n"
        for k, a in enumerate(spec.attributes)
        if a not in _terms(spec)
    )
    return {
        "HALF_INCLUDE": "#include <nnhal/half.h>\n" * any(dtype in HALVES for dtype in spec.dtypes),
        "ATTRIBUTE_NOTES": notes and f"{notes}\n",
        "TASKS": "\n".join(_task(spec, dtype) for dtype in spec.dtypes),
        "TASK_TABLE": _block((f"[{code}] = compute_{dtype}," for dtype, code in codes.items()), 2),
        "DTYPE_MASK": " | ".join(f"1 << {code}" for code in codes.values()),
        "INPUT_COUNT": str(len(spec.inputs)),
        "OUTPUT_COUNT": str(len(spec.outputs)),
        "ATTRIBUTE_SIGNATURE": ",".join(f"{a.name}:{_crossing(a)}" for a in spec.attributes),
    }


def _opencl_parameter(attribute: Attribute) -> str:
    name, element = attribute.name, _OPENCL_TYPES[attribute.kind]
    if attribute.many or attribute.kind == "str":
        return f"global const {element} *{name}_items, const int {name}_length"
    return f"const {element} {name}_value"


def opencl_kernel(spec: Signature) -> dict[str, str]:
    parameters = [
        "const int count",
        *(f"global const STORED *{x}_data, global const int *{x}_shape" for x in spec.inputs),
        *(f"global STORED *{y}_data, global const int *{y}_shape" for y in spec.outputs),
        *map(_opencl_parameter, spec.attributes),
    ]
    wide, cast = ("WIDE", "(WIDE)") if _has_integers(spec) else ("T", "")
    total = _sum(spec, f"{cast}LOAD({{}}_data, i)".format, f"{cast}{{}}_value".format)
    stores = (f"STORE({y}_data, i, {_offset('total', k)});" for k, y in enumerate(spec.outputs))
    return {
        "OPENCL_PARAMETERS": ",\n".join(f"    {parameter}" for parameter in parameters),
        "OPENCL_BODY": _block([f"const {wide} total = {total};", *stores], 1),
    }


def _by_hand(spec: Signature) -> tuple[Sequence[Any], Sequence[Any]]:
    dtype, given = spec.dtypes[0], _examples(spec)
    inputs = [np.array([0, 1, 2 + k % 3]).astype(dtype) for k in range(len(spec.inputs))]
    wide = [x.astype(np.float64 if is_float(dtype) else np.int64) for x in inputs]
    total = wide[0] ** 2 + sum(wide[1:]) + sum(given.get(a.name, a.default) for a in _terms(spec))
    outputs = [total + k for k in range(len(spec.outputs))]
    rounded = [y.round(10) if is_float(dtype) else y.astype(dtype) for y in outputs]
    return [x.tolist() for x in inputs], [y.tolist() for y in rounded]


def tests(spec: Signature) -> dict[str, str]:
    wrong_dtype = next((dtype for dtype in DTYPES if dtype not in spec.dtypes), None)
    inputs, outputs = _by_hand(spec)
    dtype = spec.dtypes[0]
    keywords = [f"{name}={literal(value)}" for name, value in _examples(spec).items()]
    refusal = (
        "\ndef test_verification_refuses_another_element_type():\n"
        "    with pytest.raises(nnhal.InvalidModelError):\n"
        f'        outputs_for("{wrong_dtype}", [2, 3])\n\n'
    )
    return {
        "FIRST_DTYPE": str(dtype),
        "INPUT_NAMES": literal(spec.inputs),
        "EXAMPLE_ATTRIBUTES": ", ".join(keywords),
        "EXAMPLE_ARGUMENTS": ", ".join([*["tensor"] * len(inputs), *keywords]),
        "REFUSAL_TEST": refusal * (wrong_dtype is not None),
        "CASE_INPUTS": _block((f'np.array({x}, "{dtype}"),' for x in inputs), 3),
        "CASE_OUTPUTS": str(outputs),
    }
