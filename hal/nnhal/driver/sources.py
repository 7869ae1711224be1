"""Finds the code that a Python driver is made of, by the imports that its files spell out.

That is its own packages, and what they import from the same distribution or from none. Another
distribution, such as a vendor's library, is for the driver's fingerprint to name.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from pathlib import Path

_NOT_A_DRIVERS = {"nnhal", "_nnhal", "nnhal_conformance", "__main__", *sys.stdlib_module_names}
_IMPORT = re.compile(
    r"(?:^|[:;])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]*(\([^)]*\)|(?:\\\n|[^\n;#])*)"
    r"|(?:import_module|__import__)\(\s*['\"]([\w.]+)",
    re.MULTILINE,
)


def sources_of(modules: Iterable[str]) -> dict[str, Path]:
    """By name, the packages and lone modules that hold `modules`, and those that they import."""
    found: dict[str, Path] = {}
    for name in modules:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and (name == "__main__" or name.partition(".")[0] not in _NOT_A_DRIVERS):
            path = Path(file).absolute()
            depth = name.count(".") + (path.stem == "__init__")
            root = path.parents[min(depth, len(path.parents) - 1)]
            found |= _with_imports(*(_unit(root, name) or (name, path)), root)
    return found


@cache
def _with_imports(name: str, path: Path, root: Path) -> dict[str, Path]:
    found, seen = {name: path}, {name}
    pending = [(name, path)]
    while pending:
        for imported in sorted(set(_imports(*pending.pop())) - seen):
            seen.add(imported)
            if (unit := _own_unit(imported, root, name)) and unit[0] not in found:
                found[unit[0]] = unit[1]
                pending.append(unit)
    return found


def _unit(root: Path, name: str) -> tuple[str, Path] | None:
    """The outermost package that holds a module, or the module. A namespace is no package."""
    parts = name.split(".")
    for depth, part in enumerate(parts, start=1):
        if (root / part / "__init__.py").is_file():
            return ".".join(parts[:depth]), root / part
        for suffix in all_suffixes():
            if (root / (part + suffix)).is_file():
                return ".".join(parts[:depth]), root / (part + suffix)
        if not (root := root / part).is_dir():
            break
    return None


def _imports(name: str, path: Path) -> Iterator[str]:
    """Absolute names. Some are of attributes, or come from a comment, and lead nowhere."""
    for file in path.rglob("*.py") if path.is_dir() else [path] * (path.suffix == ".py"):
        package = [*name.split(".")[:-1], *file.relative_to(path.parent).parts[:-1]]
        for source, listed, called in _IMPORT.findall(file.read_text("utf-8-sig", "replace")):
            if dots := len(source) - len(source.lstrip(".")):
                base = package[: max(0, len(package) - dots + 1)]
                source = ".".join(filter(None, [*base, source[dots:]]))
            names = re.findall(r"(?:^|,)[\s(\\]*([\w.]+)", re.sub("#.*", "", listed))
            yield from (f"{source}.{item}".lstrip(".") for item in names)
            yield from filter(None, (source, called.lstrip(".")))


def _own_unit(name: str, root: Path, driver: str) -> tuple[str, Path] | None:
    top = name.partition(".")[0]
    if not top.isidentifier() or top in _NOT_A_DRIVERS:
        return None
    for folder in (root, *_folders_of(top)):
        if unit := _unit(folder, name):
            same = unit[0] == driver or not _is_installed(folder, top)
            return unit if same or top in _distribution_of(root, driver) else None
    return None


@cache
def _folders_of(top: str) -> list[Path]:
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place).parent for place in places if place]


@cache
def _is_installed(folder: Path, top: str) -> bool:
    return folder.name in ("site-packages", "dist-packages") or any(folder.glob(f"{top}-*-info"))


@cache
def _distribution_of(root: Path, driver: str) -> frozenset[str]:
    """The top-level names of the distribution that has installed the driver's package."""
    start = driver.replace(".", "/")
    records = root.glob("*.dist-info/RECORD")
    # Every cached start comes here, and the right one is most likely named like the package.
    for record in sorted(records, key=lambda record: not record.parent.name.startswith(start[:4])):
        text = record.read_text("utf-8", "replace")
        if re.search(rf"^{re.escape(start)}[/.]", text, re.MULTILINE):
            return frozenset(re.findall(r"^\w+", text, re.MULTILINE))
    return frozenset()
