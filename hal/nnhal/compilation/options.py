"""The typed options of `nnhal.compile`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

_Name = Annotated[str, Field(min_length=1)]


class Precision(StrEnum):
    EXACT = "exact"
    RELAXED = "relaxed"


class Options(BaseModel):
    """How to compile a model. An enum field also takes its string, in any letter case."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    devices: Annotated[list[_Name], Field(min_length=1)] | None = Field(
        default=None,
        description="devices in order of preference; by default GPUs and accelerators, then cpu",
    )
    op_devices: dict[_Name, _Name] = Field(
        default={}, description="pins operators, by name, glob or type, to a device"
    )
    fallback: bool = Field(
        default=True,
        description="give what the devices refuse to cpu, then reference; skip absent devices",
    )
    precision: Precision = Field(
        default=Precision.EXACT, description="relaxed allows 16-bit floats inside a driver"
    )
    certificates: tuple[Path, ...] = Field(
        default=(), description="a device that has a certificate gets only what it passed"
    )
    threads: Annotated[int, Field(gt=0, strict=True)] | None = Field(
        default=None, description="by default, what the affinity mask and the cgroup quota allow"
    )
    profile: bool = Field(default=False, description="time each operator, for the report")

    @field_validator("precision", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value
