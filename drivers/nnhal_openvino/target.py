"""One OpenVINO device under given settings."""

from functools import cache
from typing import Any

import nnhal
from nnhal.driver import Deviation, DeviceInfo, Settings, Traits
from nnhal_openvino.library import core, runtime
from nnhal_openvino.options import OpenVinoOptions

_DEVIATIONS = (
    Deviation.APPROXIMATE_FUNCTIONS
    | Deviation.NAN_NOT_PROPAGATED
    | Deviation.SIGNED_ZEROS
    | Deviation.DENORMALS_FLUSHED
    | Deviation.INT64_AS_INT32
)
_PRECISION = "INFERENCE_PRECISION_HINT"
_THREADS = "INFERENCE_NUM_THREADS"
_IDENTITY = (
    "FULL_DEVICE_NAME",
    "DEVICE_ARCHITECTURE",
    "OPTIMIZATION_CAPABILITIES",
    "NPU_DRIVER_VERSION",
    "GPU_UARCH_VERSION",
)


@cache
def _property(device: str, key: str) -> Any:
    """For those that never change. The bindings leak some of them each time they are read."""
    return core().get_property(device, key)


def describe(name: str) -> DeviceInfo:
    family, title = name.partition(".")[0], _property(name, "FULL_DEVICE_NAME")
    if family == "CPU":
        return DeviceInfo(name, "cpu", title.strip())
    return DeviceInfo(name, "gpu" if family == "GPU" else "accelerator", title.strip())


class Target:
    """`config` is what models are compiled with."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.kind = name, describe(name).kind
        options = OpenVinoOptions.model_validate(dict(settings.options))
        known = _property(name, "SUPPORTED_PROPERTIES")
        if unknown := sorted(key for key in options.properties if known.get(key, "RO") == "RO"):
            settable = ", ".join(sorted(key for key, access in known.items() if access != "RO"))
            raise nnhal.InvalidArgumentError(
                f"OpenVINO's {name} cannot set {', '.join(unknown)}; it has {settable}"
            )
        hint = "throughput" if settings.preference == "throughput" else options.performance_hint
        wanted: dict[str, Any] = {
            "PERFORMANCE_HINT": hint.upper(),
            _THREADS: settings.threads,
            # Pinning would take the caller's thread to a core that other partitions use.
            "ENABLE_CPU_PINNING": False,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        }
        # Neural processors have no float32. The CPU's bfloat16 kernels fail conformance: on some
        # small shapes they give NaN, give zeros or crash.
        if self.kind == "cpu" or (settings.precision == "exact" and self.kind == "gpu"):
            wanted |= {_PRECISION: "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
        chosen = {key: value for key, value in wanted.items() if key in known} | options.properties
        self.config = {key: _spelled(value) for key, value in chosen.items()}
        if self.kind == "cpu":
            # The kernels that it generates for whole subgraphs are wrong for `select` after
            # `is_nan`, and for masked attention with wide heads.
            self.config["SNIPPETS_MODE"] = "DISABLE"

        deviations = _DEVIATIONS if self.kind == "cpu" else _DEVIATIONS | Deviation.WINOGRAD
        if self.config.get(_PRECISION) != "f32":
            deviations |= Deviation.HALF_FLOATS
        ignored = ("precision",) * (self.kind != "gpu")
        ignored += ("threads",) * (_THREADS not in known)
        # Its threads spin for a while before they sleep, whatever the properties.
        ignored += ("preference",) * (settings.preference == "low_power")
        identity = (str(_property(name, key)) for key in _IDENTITY if key in known)
        fingerprint = " ".join([runtime().__version__, *identity])
        self.traits = Traits(fingerprint, deviations, ignored, memory_per_shape=True)


def _spelled(value: str | bool | int | float) -> str:
    return ("YES" if value else "NO") if isinstance(value, bool) else str(value)
