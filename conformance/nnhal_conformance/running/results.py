"""What is tested, and what comes of one case."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import nnhal
from nnhal.driver import Traits
from nnhal_conformance.cases.case import Precision

# `skipped` cases follow crashes or a hang of their like, which would only repeat.
Outcome = Literal["passed", "refused", "failed", "crashed", "hung", "skipped"]
# An operator and an element type.
Cell: TypeAlias = tuple[str, str]


class Remote(NamedTuple):
    """The command that starts an agent, and the seconds that one of its answers may take."""

    command: str
    timeout: float


@dataclass(frozen=True)
class Target:
    """`driver` loads one that is not installed: a shared library, or `module:factory`."""

    device: str
    driver: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    remote: Remote | None = None


@dataclass(frozen=True)
class Facts:
    """What the worker found out about the device. `unchecked` has the checks that it has no
    function for, each with the name of that.
    """

    device: nnhal.Device
    digest: str
    options: dict[str, Any]
    traits: dict[Precision, Traits]
    unchecked: dict[str, str] = field(default_factory=dict)

    def deviations(self, precision: Precision) -> list[str]:
        return [str(deviation.name).lower() for deviation in self.traits[precision].deviations]


@dataclass
class Result:
    outcome: Outcome
    message: str = ""
    # The greatest error over its bound.
    ratio: float = 0.0
    seconds: float = 0.0
    digest: bytes = b""
    usual: bool = True
    # The element types of the case's tensors.
    types: frozenset[str] = frozenset()
    # For a refused composite, what the device claims of its decomposition, if it claims all.
    decomposition: frozenset[Cell] | None = None
    # Whether the fault is one against the contract, in a case whose results were right.
    breach: bool = False
    # After a fault: the operators at fault, the smallest graph that shows it, and how to repeat it.
    blamed: frozenset[Cell] = frozenset()
    graph: str = ""
    command: str = ""
    # Whether this is a second try, after the connection to a remote device was lost in the first.
    repeated: bool = False

    @property
    def faulty(self) -> bool:
        return self.outcome in ("failed", "crashed", "hung")
