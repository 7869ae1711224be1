"""The saver's entry in `Options.driver_options`."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, field_validator

_Name = Annotated[str, Field(min_length=1)]


class SaverOptions(BaseModel):
    """`forward` is the device that runs the calls, and `backend` the driver whose options are
    recorded: by default that device's. `append_timestamp` records to a new folder in `output_dir`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    output_dir: Path = Path("saver_output")
    append_timestamp: bool = False
    backend: _Name | None = None
    forward: _Name | None = None

    @field_validator("output_dir", mode="before")
    @classmethod
    def _numbered(cls, given: object) -> object:
        """The command line reads a name such as 2024 as a number."""
        return str(given) if type(given) is int else given

    @field_validator("backend", "forward")
    @classmethod
    def _another(cls, name: str | None) -> str | None:
        if name is not None and name.partition(":")[0] == "saver":
            raise ValueError("name another driver than the saver")
        return name
