"""What `Options.driver_options["openvino"]` may hold."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class OpenVinoOptions(BaseModel):
    """`properties` are the device's own, by their names in OpenVINO, and win over the driver's."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    performance_hint: Literal["latency", "throughput"] = "latency"
    properties: dict[str, str | bool | int | float] = {}
