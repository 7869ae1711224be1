"""What `Options.driver_options["opencl"]` may hold."""

from pydantic import BaseModel, ConfigDict, Field, PositiveInt


class OpenCLOptions(BaseModel):
    """Limits below the device's own, for a runtime that overstates them.

    `half_math=False` keeps `relaxed` in float32 on a device whose 16-bit arithmetic is slow.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    max_work_group_size: PositiveInt | None = None
    max_local_bytes: int | None = Field(None, ge=4096)
    half_math: bool = True
