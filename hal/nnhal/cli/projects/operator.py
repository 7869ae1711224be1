"""The project of a new custom operator."""

import keyword
import re

from nnhal.cli.projects import codegen
from nnhal.cli.projects.names import Names, names_for
from nnhal.cli.projects.scaffold import create, headers, render
from nnhal.cli.projects.signature import Signature
from nnhal.driver.abi import ABI_VERSION
from nnhal.errors import InvalidArgumentError
from nnhal.graph import custom
from nnhal.graph.operator import snake_case

# PyTorch's own, and the attributes of `torch.ops`.
_TAKEN_NAMESPACES = ("aten", "prim", "prims", "quantized", "higher_order", "load_library")


def _class_name(name: str) -> str:
    """`DeformConv` for `deform_conv`, `deform-conv` and `DeformConv`."""
    joined = "".join(word[0].upper() + word[1:] for word in re.split(r"[-_]+", name))
    if joined[0].isdigit():
        return f"Op{joined}"
    # `torch.ops.<namespace>.name` is the namespace's own name.
    taken = keyword.iskeyword(joined) or keyword.iskeyword(snake_case(joined)) or joined == "Name"
    return f"{joined}Op" if taken else joined


def new_operator(given: str, namespace: str, spec: Signature) -> tuple[Names, str]:
    """Writes it in the folder `given`, and gives the operator's name too."""
    names = names_for(given, "nnhal_op_")
    short = _class_name(names.name)
    operator = f"{namespace}.{short}"
    if not custom.NAME.fullmatch(operator) or namespace in _TAKEN_NAMESPACES:
        raise InvalidArgumentError(
            f"{namespace!r} cannot be a namespace. Use a name of your own, of ASCII letters, "
            "digits, '_' and dots, such as com.example."
        )
    if operator in custom.names():
        raise InvalidArgumentError(
            f"there is an operator called {operator} already. Choose another name or namespace."
        )
    values = {
        "OPERATOR": operator,
        "NAMESPACE": namespace,
        "CLASS": short,
        "FUNCTION": snake_case(short),
        "TORCH_NAME": f"{namespace.replace('.', '_')}::{snake_case(short)}",
        "MODULE": names.module,
        "DISTRIBUTION": names.distribution,
        "ABI_VERSION": str(ABI_VERSION),
        **codegen.prototype(spec),
        **codegen.cpu_kernel(spec),
        **codegen.opencl_kernel(spec),
        **codegen.tests(spec),
    }
    create(names.folder, render("operator", values) | headers())
    return names, operator
