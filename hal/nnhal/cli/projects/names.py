"""Checks the name of a new project, and derives its other names."""

import os
import re
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path

from nnhal.errors import InvalidArgumentError

# What a distribution may be called, without the dot, which parts a driver from its option.
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_-]{0,62}[A-Za-z0-9])?")


@dataclass(frozen=True)
class Names:
    folder: Path
    name: str
    module: str
    distribution: str


def names_for(given: str, prefix: str) -> Names:
    """`given` is a name, or a path that ends in one. The module is `prefix` and that name.

    The prefix keeps the module clear of keywords, leading digits and unrelated packages.
    """
    name = Path(os.path.abspath(given)).name if given else ""
    if not _NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"{name!r} cannot name a project. Use up to 64 ASCII letters, digits, '-' and '_', "
            "with a letter or a digit at each end."
        )
    module = re.sub(r"[-_]+", "_", f"{prefix}{name}").lower()
    names = Names(Path(given), name, module, module.replace("_", "-"))
    if taken := _taken(names):
        raise InvalidArgumentError(
            f"'{name}' needs the name of the installed {taken}. "
            "Choose another name, or uninstall that one."
        )
    return names


def _taken(names: Names) -> str | None:
    found = find_spec(names.module)
    # Any folder on the path counts as a namespace package, and those have no origin.
    if found and found.origin:
        return f"module {names.module}"
    try:
        return f"package {distribution(names.distribution).name}"
    except PackageNotFoundError:
        return None
