"""What `Options.driver_options["onnxruntime"]` may hold."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class OnnxRuntimeOptions(BaseModel):
    """`provider_options` go to the execution provider, and `session_config` to the session."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    provider_options: dict[str, str | bool | int | float] = {}
    session_config: dict[str, str] = {}
    optimization: Literal["none", "basic", "extended", "all"] = "all"
