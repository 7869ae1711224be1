"""How the suite steers a draw toward large axes, or toward the shapes that a device takes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Form:
    """The main input has this `rank`, and most often a batch of 1.

    Its last axis, like any other count of channels, is a multiple of `unit`, and the axes between
    are multiples of `step`. With `side`, all sizes are that one instead.
    """

    rank: int
    unit: int = 1
    step: int = 1
    side: int = 0


@dataclass(frozen=True)
class Steering:
    """`sizes` replaces some of a case's sizes, which are numbered in the order of their drawing.

    All other choices stay as they would be. Each is the simplest with the probability `plain`. No
    tensor has more than `most` elements. Each `variant` of a case has other data. With `runs`,
    long axes hold stretches of one special value, or of another magnitude.
    """

    form: Form | None = None
    sizes: Mapping[int, int] = field(default_factory=dict)
    plain: float = 0.0
    most: int = 2**17
    variant: int = 0
    runs: bool = False
