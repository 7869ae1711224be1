"""Writes the files that derive from the operator definitions and the C header.

With `--check`, it only compares.
"""

import ast
import contextlib
import dataclasses
import inspect
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "hal" / "nnhal"
NOTICE = "Generated from the operator definitions by `make docs`. Do not edit."
# These have methods of their own in the builder.
SPECIAL = {"If", "While", "Quantize", "ReadSizes"}
TYPES = {"dim": "Dim", "dtype": "npt.DTypeLike", "symbol": "Symbol", "type": "TensorType"}


def formatted(source: str) -> str:
    for action in (["check", "--fix-only", "--select", "I,F401,RUF022"], ["format"]):
        command = [
            sys.executable,
            "-m",
            "ruff",
            "-q",
            *action,
            "--stdin-filename",
            str(PACKAGE / "ops/x.py"),
        ]
        source = subprocess.check_output(command, input=source, text=True, cwd=ROOT)
    return source


def index() -> str:
    """Reads the sources as text, since importing the package needs this very file."""
    modules = {
        path.stem: [
            node.name
            for node in ast.parse(path.read_text()).body
            if isinstance(node, ast.ClassDef)
            and any(ast.unparse(d).startswith("operator(") for d in node.decorator_list)
        ]
        for path in sorted((PACKAGE / "ops").glob("*.py"))
    }
    imports = [f"from nnhal.ops.{m} import {', '.join(ns)}" for m, ns in modules.items() if ns]
    names = [name for found in modules.values() for name in found]
    return formatted("\n".join([f'"""{NOTICE}"""', *imports, f"__all__ = {names}"]))


def definitions() -> list[Any]:
    from nnhal.ops import OPERATORS

    return sorted(OPERATORS.values(), key=lambda op: op.number)


def header() -> str:
    from nnhal.ops import FEATURE_LEVEL, HostOperator

    entries = "".join(
        f",\n    NNHAL_OP_{op.method.upper()} = {op.number}"
        for op in definitions()
        if not issubclass(op, HostOperator)
    )
    return (
        f"/* {NOTICE} */\n#ifndef NNHAL_OPERATORS_H\n#define NNHAL_OPERATORS_H\n\n"
        f"#include <stdint.h>\n\nenum {{ NNHAL_FEATURE_LEVEL = {FEATURE_LEVEL} }};\n\n"
        f"typedef int32_t nnhal_operator;\nenum {{\n    NNHAL_OP_CUSTOM = 0{entries}\n}};\n\n"
        "#endif\n"
    )


def declarations() -> str:
    """The headers as cffi's tables, which load a hundred times faster than C parses."""
    import cffi

    text = "typedef int32_t nnhal_operator;\n" + (PACKAGE / "include/nnhal/driver.h").read_text()
    text += (ROOT / "hal/runtime/program/format.h").read_text()
    # cffi has no preprocessor, and the headers use it only for guards and macros.
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    text = re.sub(r"^#(.*\\\n)*.*$|^NNHAL_EXPORT", "", text, flags=re.MULTILINE)
    ffi = cffi.FFI()
    ffi.cdef(text)
    ffi.set_source("nnhal.program.declarations", None)
    with contextlib.redirect_stdout(None), tempfile.TemporaryDirectory() as folder:
        ffi.emit_python_code(str(path := Path(folder, "declarations.py")))
        code = path.read_text()
    notice = "Generated from the C headers by `make docs`. Do not edit."
    return f'"""{notice}"""\n' + code.partition("\n")[2]


def parameter(attribute: Any) -> str:
    kind = TYPES.get(attribute.kind, attribute.kind)
    kind = f"Literal{list(attribute.choices)}" if attribute.choices else kind
    kind = f"Sequence[{kind}]" if attribute.many else kind
    if attribute.default is dataclasses.MISSING:
        return f"{attribute.name}: {kind}"
    return f"{attribute.name}: {kind} = " + re.sub(r"\binf\b", "math.inf", repr(attribute.default))


def operand_name(operand: inspect.Parameter) -> str:
    return "*" * (operand.kind is operand.VAR_POSITIONAL) + operand.name


def method(op: Any) -> str:
    parameters = [
        f"{operand_name(p)}: Operand{'' if p.default is p.empty else ' | None = None'}"
        for p in op.operands()
    ]
    if op.schema() and not any(text.startswith("*") for text in parameters):
        parameters.append("*")
    parameters += map(parameter, op.schema())
    arguments = [repr(op.name), *map(operand_name, op.operands())]
    arguments += [f"{a.name}={a.name}" for a in op.schema()]
    single = op.infer.__annotations__["return"] in ("TensorType", TYPES["type"])
    return (
        f"    def {op.method}(self, {', '.join(parameters)})"
        f" -> {'Value' if single else 'tuple[Value, ...]'}:\n"
        f'        """See `nnhal.ops.{op.name}`."""\n'
        f"        return self._call({', '.join(arguments)}){'[0]' * single}\n"
    )


def methods() -> str:
    return formatted(
        f'"""{NOTICE}"""\n'
        "from __future__ import annotations\n"
        "import math\nfrom collections.abc import Sequence\nfrom typing import Literal\n"
        "import numpy.typing as npt\n"
        "from nnhal.ops.builder.emitter import Emitter, Operand\n"
        "from nnhal.graph.dims import Dim, Symbol\nfrom nnhal.graph.nodes import Value\n"
        "from nnhal.graph.types import TensorType\n"
        "class OperatorMethods(Emitter):\n"
        + "\n".join(method(op) for op in definitions() if op.name not in SPECIAL)
    )


def entry(op: Any) -> Iterator[str]:
    from nnhal.ops import Composite, HostOperator

    kinds = ((HostOperator, "host"), (Composite, "composite"), (object, "core"))
    kind = next(name for base, name in kinds if issubclass(op, base))
    inputs = [operand_name(p) + "?" * (p.default is not p.empty) for p in op.operands()]
    attributes = [parameter(a).replace("npt.DTypeLike", "dtype") for a in op.schema()]
    yield f"### {op.name}"
    yield f"`{op.method}({', '.join(inputs + attributes)})`"
    yield inspect.cleandoc(op.__doc__)
    types = f" First input: {', '.join(map(str, op.dtypes))}." if op.operands() else ""
    yield f"Number {op.number}, {kind}, feature level {op.since}.{types}"


def reference() -> str:
    parts = [f"<!-- {NOTICE} -->\n# Operators", (ROOT / "tools/operators.md").read_text().strip()]
    module = None
    for op in definitions():
        if op.__module__ != module:
            module = op.__module__
            parts += [f"## {module.split('.')[-1].capitalize()}", sys.modules[module].__doc__ or ""]
            families = set()
        for base in op.__mro__[1:]:
            if (
                base.__module__ == module
                and base not in families
                and "Operator" not in base.__name__
            ):
                families.add(base)
                if (text := vars(base).get("__doc__")) and not text.startswith(base.__name__ + "("):
                    parts.append(inspect.cleandoc(text))
        parts += entry(op)
    return "\n\n".join(parts) + "\n"


def main() -> int:
    stale = []
    for path, generate in {
        # Importing nnhal needs these two.
        PACKAGE / "program/declarations.py": declarations,
        PACKAGE / "ops/index.py": index,
        PACKAGE / "ops/builder/methods.py": methods,
        PACKAGE / "include/nnhal/operators.h": header,
        ROOT / "docs/operators.md": reference,
    }.items():
        text = generate()
        if not path.exists() or path.read_text() != text:
            stale.append(path)
            if "--check" not in sys.argv:
                path.write_text(text)
    if stale and "--check" in sys.argv:
        print(f"out of date, run `make docs`: {', '.join(map(str, stale))}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
