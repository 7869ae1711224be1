"""The typed options of `nnhal.compile`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from _nnhal import DEVICE_TIMEOUT_SECONDS, PREPARED_BYTES

_Name = Annotated[str, Field(min_length=1)]


class Precision(StrEnum):
    EXACT = "exact"
    RELAXED = "relaxed"


class TuningMode(StrEnum):
    OFF = "off"
    AUTO = "auto"
    HETEROGENEOUS = "heterogeneous"


class Priority(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"


class Preference(StrEnum):
    LATENCY = "latency"
    THROUGHPUT = "throughput"
    LOW_POWER = "low_power"


class Isolation(StrEnum):
    NONE = "none"
    PROCESS = "process"


class Options(BaseModel):
    """How to compile a model. An enum field also takes its string, in any letter case."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    devices: Annotated[list[_Name], Field(min_length=1)] | None = Field(
        default=None,
        description="devices in order of preference; by default an accelerator that is certified, "
        "or right and faster in a trial, then cpu",
    )
    op_devices: dict[_Name, _Name] = Field(
        default={}, description="pins operators, by name, glob or type, to a device"
    )
    targets: dict[_Name, _Name] = Field(
        default={},
        description="by device, other hardware to prepare for; the model can be saved but not run",
    )
    fallback: bool = Field(
        default=True,
        description="give what the devices refuse to cpu, then reference; skip absent devices",
    )
    precision: Precision = Field(
        default=Precision.EXACT, description="relaxed allows 16-bit floats inside a driver"
    )
    tuning_mode: TuningMode = Field(
        default=TuningMode.OFF,
        description="auto: drivers time their own choices; heterogeneous: placement is timed too",
    )
    tuning_budget: Annotated[float, Field(gt=0, allow_inf_nan=False)] = Field(
        default=60.0,
        description="seconds after which tuning stops with its best, and a device's trial fails",
    )
    tuning_cache_dir: Path | None = Field(default=None, description="a folder for tuning results")
    cache_dir: Path | None = Field(default=None, description="a folder for prepared partitions")
    driver_options: dict[_Name, dict[str, Any]] = Field(
        default={}, description="each driver's own options, by its name"
    )
    certificates: tuple[Path, ...] = Field(
        default=(), description="a device that has a certificate gets only what it passed"
    )
    require_certificates: bool = Field(
        default=False, description="use no device but reference without a current certificate"
    )
    certifiers: tuple[Path, ...] = Field(
        default=(), description="public keys, of which one must have signed each certificate"
    )
    priority: Priority = Field(
        default=Priority.MEDIUM, description="among this process's work on a device"
    )
    preference: Preference = Field(
        default=Preference.LATENCY,
        description="throughput runs requests side by side; low_power never spins",
    )
    threads: Annotated[int, Field(gt=0, strict=True)] | None = Field(
        default=None, description="by default, what the affinity mask and the cgroup quota allow"
    )
    isolation: Isolation = Field(
        default=Isolation.NONE, description="process runs the drivers in a worker process"
    )
    isolation_timeout: Annotated[float, Field(gt=0)] = Field(
        default=60.0, description="seconds after which a call into an isolated driver has hung"
    )
    device_timeout: Annotated[float, Field(gt=0)] = Field(
        default=DEVICE_TIMEOUT_SECONDS,
        description="seconds after which a device whose fence has not fired is lost",
    )
    prepared_bytes: Annotated[int, Field(ge=0, lt=2**63, strict=True)] = Field(
        default=PREPARED_BYTES,
        description="what a device may hold for the sets of shapes that it has prepared",
    )
    seed: Annotated[int, Field(ge=0, lt=2**64)] | None = Field(
        default=None,
        description="for the model's random numbers; by default, each instance gets its own",
    )
    profile: bool = Field(default=False, description="time each operator, for the report")

    @field_validator(
        "precision", "tuning_mode", "priority", "preference", "isolation", mode="before"
    )
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _nothing_to_time(self) -> Self:
        if self.targets and self.tuning_mode is not TuningMode.OFF:
            raise ValueError("tuning times this machine, so it cannot go with targets; tune there")
        return self

    @field_validator("driver_options", mode="before")
    @classmethod
    def _plain(cls, value: Any) -> Any:
        """A driver's options may also come as an instance of its own class."""
        if not isinstance(value, dict):
            return value
        return {k: v.model_dump() if isinstance(v, BaseModel) else v for k, v in value.items()}
