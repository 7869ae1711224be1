"""What is known about execution providers, by their names without `ExecutionProvider`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Provider:
    """`exact` and `relaxed` are the provider's options for each precision.

    `half_floats` marks one that may compute in 16 bits whatever it is told, and `narrows` one that
    may compute int64 and float64 in 32. With `words`, a boolean option is `True`, not `1`.
    One with `any_size` has a kernel for each operator, and compiles nothing for a shape.
    """

    kind: Literal["cpu", "gpu", "accelerator"]
    exact: Mapping[str, str] = field(default_factory=dict)
    relaxed: Mapping[str, str] = field(default_factory=dict)
    half_floats: bool = False
    narrows: bool = False
    words: bool = False
    any_size: bool = False


CPU = "CPU"
SUFFIX = "ExecutionProvider"
# These compute nothing on this machine.
REMOTE = frozenset({"Azure"})

_KNOWN = {
    CPU: Provider("cpu", any_size=True),
    "ACL": Provider("cpu", words=True),
    "ArmNN": Provider("cpu"),
    "Dnnl": Provider("cpu"),
    "Xnnpack": Provider("cpu"),
    # It takes the CPU unless its option `device_type` says otherwise.
    "OpenVINO": Provider("cpu", half_floats=True, narrows=True, words=True),
    "CUDA": Provider("gpu", exact={"use_tf32": "0"}, any_size=True),
    # TensorRT rounds to TF32, which has the mantissa of float16, and has no option against it.
    "Tensorrt": Provider(
        "gpu", relaxed={"trt_fp16_enable": "True"}, half_floats=True, narrows=True, words=True
    ),
    "NvTensorRTRTX": Provider("gpu", half_floats=True, narrows=True),
    "MIGraphX": Provider("gpu", relaxed={"migraphx_fp16_enable": "1"}),
    "ROCM": Provider("gpu", any_size=True),
    "Dml": Provider("gpu", words=True),
    "WebGpu": Provider("gpu", narrows=True),
    "CANN": Provider(
        "accelerator",
        exact={"precision_mode": "must_keep_origin_dtype"},
        relaxed={"precision_mode": "force_fp16"},
    ),
}
# Neural engines such as those behind QNN and CoreML have no float32.
_UNKNOWN = Provider("accelerator", half_floats=True, narrows=True)


def provider(name: str) -> Provider:
    return _KNOWN.get(name, _UNKNOWN)
