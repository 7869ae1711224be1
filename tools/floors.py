"""Prints the oldest release of each library that pyproject.toml allows, then the tests' tools."""

import re
import tomllib
from pathlib import Path

# These pin the newest releases that are known to work, and are not what a user installs.
_PINNED = ("demo", "dev")


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def requirements() -> list[str]:
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    extras = settings["project"]["optional-dependencies"]
    allowed = settings["build-system"]["requires"] + settings["project"]["dependencies"]
    allowed += [item for extra in extras if extra not in _PINNED for item in extras[extra]]
    if unbounded := [item for item in allowed if ">=" not in item]:
        raise SystemExit(f"pyproject.toml gives no oldest release of {', '.join(unbounded)}")
    # The linter needs a newer `rich` than nnhal does, and no test runs it.
    known = {"nnhal", "import-linter", *map(_name, allowed)}
    floors = {item.replace(">=", "==", 1) for item in allowed}
    return [*sorted(floors), *(item for item in extras["dev"] if _name(item) not in known)]


if __name__ == "__main__":
    print(*requirements(), sep="\n")
