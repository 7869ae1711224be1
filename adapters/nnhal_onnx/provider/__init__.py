"""nnhal as an execution provider of ONNX Runtime. See docs/plugins.md."""

import os
import threading
from collections.abc import Mapping
from typing import Any

import nnhal
from nnhal import plugin

__all__ = ["NAME", "library_path", "session"]

NAME = "NnhalExecutionProvider"
_registering = threading.Lock()


def library_path() -> str:
    """For `register_execution_provider_library`."""
    return plugin.library_path("provider")


def session(
    model: Any,
    *,
    options: nnhal.Options | Mapping[str, Any] | None = None,
    session_options: Any = None,
) -> Any:
    """An `onnxruntime.InferenceSession` with nnhal as its first provider.

    `model` is a path, a file's bytes or a `ModelProto`. The provider is added to `session_options`.
    """
    import onnxruntime

    settings = plugin.settings_of(options)
    with _registering:
        if not any(device.ep_name == NAME for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(NAME, library_path())
    given = session_options or onnxruntime.SessionOptions()
    if given.intra_op_num_threads > 0:
        settings.setdefault("threads", str(given.intra_op_num_threads))
    # Its threads would spin on the cores that the next piece needs.
    given.add_session_config_entry("session.intra_op.allow_spinning", "0")
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]
    given.add_provider_for_devices(devices[:1], settings)
    source = model if isinstance(model, str | bytes | os.PathLike) else model.SerializeToString()
    # Otherwise it would print an error of ours, and go on without nnhal.
    return onnxruntime.InferenceSession(source, given, enable_fallback=False)
