"""Compares the C headers with the record of their ABI, and adds what is new to the record.

The record holds each constant's value, each typedef, each exported function's type, and each
field's offset, size and type, for 64-bit Linux. What is in it may never change.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast, c_generator

ROOT = Path(__file__).parent.parent
INCLUDE = ROOT / "hal" / "nnhal" / "include"
RECORD = ROOT / "tests" / "abi" / "record.txt"
# Inline functions only, which are compiled into each driver.
_NO_ABI = {"aids.h", "half.h"}
_MAY_GROW = re.compile(r"struct \w+|constant NNHAL_(FEATURE|API)_LEVEL")
_INTEGERS = ["size_t", "bool", *(f"{u}int{n}_t" for u in ("", "u") for n in (8, 16, 32, 64))]

# From "kind name" to the numbers and the type, as text.
Facts = Mapping[str, str]


class _Unnamed(c_ast.NodeVisitor):  # type: ignore[misc]
    """Drops the names in a type, which do not matter to the ABI."""

    def visit_TypeDecl(self, node: Any) -> None:
        node.declname = None


def _spelled(declared: Any) -> str:
    _Unnamed().visit(declared)
    return " ".join(c_generator.CGenerator().visit(declared).split())


def _declarations(source: str, include: Path) -> list[Any]:
    """pycparser cannot read the system's headers, so empty ones stand in for them."""
    with tempfile.TemporaryDirectory() as stubs:
        for name in ("stddef.h", "stdint.h", "stdbool.h"):
            Path(stubs, name).touch()
        command = ["cc", "-E", "-P", "-nostdinc", "-D__attribute__(x)=", f"-I{include}"]
        text = subprocess.check_output([*command, f"-I{stubs}", "-"], input=source, text=True)
    prelude = "".join(f"typedef int {name};" for name in _INTEGERS)
    return list(CParser().parse(prelude + text).ext[len(_INTEGERS) :])


def _questions(declaration: Any) -> Iterator[tuple[str, list[str], str]]:
    """Each fact's key, the C expressions that give its numbers, and its type."""
    if isinstance(declaration, c_ast.FuncDef):
        return
    inner = declaration.type
    inner = inner.type if isinstance(inner, c_ast.TypeDecl) else inner
    if isinstance(inner, c_ast.Enum):
        for entry in inner.values.enumerators:
            yield f"constant {entry.name}", [entry.name], ""
    elif isinstance(inner, c_ast.Struct) and inner.decls:
        name = declaration.name or inner.name
        struct = declaration.name or f"struct {name}"
        yield f"struct {name}", [f"sizeof({struct})"], ""
        for field in inner.decls:
            numbers = [
                f"offsetof({struct}, {field.name})",
                f"sizeof((({struct} *)0)->{field.name})",
            ]
            yield f"field {name}.{field.name}", numbers, _spelled(field.type)
    elif declaration.name:
        kind = "typedef" if isinstance(declaration, c_ast.Typedef) else "symbol"
        yield f"{kind} {declaration.name}", [], _spelled(declaration.type)


def measure(include: Path = INCLUDE) -> Facts:
    """The facts of the headers in `include`, with the numbers that the C compiler gives."""
    headers = sorted(path.name for path in include.glob("nnhal/*.h") if path.name not in _NO_ABI)
    source = "".join(f"#include <nnhal/{name}>\n" for name in headers)
    questions = [q for found in _declarations(source, include) for q in _questions(found)]
    prints = (f'printf("%lld ", (long long)({x}));' for _, numbers, _ in questions for x in numbers)
    source += f"#include <stdio.h>\nint main(void) {{ {' '.join(prints)} }}\n"
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", f"-I{include}", "-o", f"{folder}/measure", "-xc", "-"]
        subprocess.run(command, input=source, text=True, check=True)
        answers = iter(subprocess.check_output([f"{folder}/measure"], text=True).split())
    return {
        key: " ".join([*(next(answers) for _ in numbers), spelled]).strip()
        for key, numbers, spelled in questions
    }


def recorded() -> Facts:
    lines = (line for line in RECORD.read_text().splitlines() if not line.startswith("#"))
    return dict(line.split(": ") for line in lines)


def breaches(old: Facts, new: Facts) -> list[str]:
    """Why a driver built against `old` could not work with a host built against `new`."""
    found = []
    for key, was in old.items():
        now = new.get(key)
        if now is None:
            found.append(f"{key} is gone")
        elif int(now) < int(was) if _MAY_GROW.fullmatch(key) else now != was:
            found.append(f"{key} changed from '{was}' to '{now}'")
    ends: dict[str, int] = {}
    for key in filter(lambda key: key.startswith("field "), new):
        struct, name = key.replace("field", "struct", 1).split(".")
        offset, size = map(int, new[key].split()[:2])
        if struct not in ends and name != "struct_size":
            found.append(f"{struct} does not start with struct_size")
        if key not in old and offset < int(old.get(struct, 0)):
            found.append(f"{key} lies inside the old struct, where NNHAL_HAS cannot tell it apart")
        ends[struct] = offset + size
    padded = (struct for struct, end in ends.items() if end != int(new[struct]))
    return found + [f"{struct} ends in padding: append a reserved field" for struct in padded]


def main() -> int:
    facts = measure()
    if found := breaches(recorded(), facts):
        print("\n".join(["the headers break the ABI:", *found]), file=sys.stderr)
        return 1
    notice = "# The C ABI. `make abi` adds to it. A field has its offset, its size and its type.\n"
    RECORD.write_text(notice + "".join(f"{key}: {fact}\n" for key, fact in facts.items()))
    return 0


if __name__ == "__main__":
    sys.exit(main())
