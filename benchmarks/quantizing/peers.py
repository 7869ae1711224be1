"""The other tools' quantized models, at several settings. Each is made and judged once."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import runtimes
from benchmarks.quantizing.subjects import Subject
from benchmarks.runtimes import Inputs

_PRODUCTS: dict[str, Any] = {
    "op_types_to_quantize": ["Conv", "Gemm", "MatMul"],
    "extra_options": {
        "MatMulConstBOnly": True,
        "OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"],
    },
}
# Signed weights are the faster. They have 7 bits, since 8 saturate on AVX2.
ONNXRUNTIME = {
    f"{method}, {scope}, {weights}": (method, options, weights)
    for method, scope, options, weights in (
        ("MinMax", "all operators", {}, "int8"),
        ("MinMax", "all operators", {}, "uint8"),
        ("Percentile", "all operators", {}, "uint8"),
        ("MinMax", "products", _PRODUCTS, "int8"),
        ("MinMax", "products", _PRODUCTS, "uint8"),
        ("Percentile", "products", _PRODUCTS, "uint8"),
    )
}
_TRANSFORMERS = ("vit", "minilm")


class _Reader:
    """ONNX Runtime's calibration holds every tensor of all the samples in a range."""

    def __init__(self, samples: Sequence[Inputs]) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._left = iter(self._samples[start_index:end_index])

    def get_next(self) -> Inputs | None:
        return next(self._left, None)


def quantize_static(
    source: Path, target: Path, samples: Sequence[Inputs], setting: str, cache: Path | None = None
) -> None:
    from onnxruntime import quantization

    method, options, weights = ONNXRUNTIME[setting]
    # Arrays of different shapes cannot share a range either.
    extra = {"CalibStridedMinMax": 1, **options.get("extra_options", {})}
    quantization.quantize_static(
        source,
        target,
        _Reader(samples),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType["QInt8" if weights == "int8" else "QUInt8"],
        reduce_range=weights == "int8",
        calibrate_method=quantization.CalibrationMethod[method],
        calibration_cache_path=cache,
        **{**options, "extra_options": extra},
    )


def _onnxruntime(subject: Subject, setting: str, target: Path) -> runtimes.Runner:
    cache = subject.folder / f"ranges {ONNXRUNTIME[setting][0]}.json"
    quantize_static(subject.folder / "float.onnx", target, subject.calibration, setting, cache)
    return runtimes.onnxruntime(target, 1)


def _nncf(subject: Subject, setting: str, target: Path) -> runtimes.Runner:
    import nncf
    import openvino

    preset, _, bits = setting.partition(", ")
    overflow = nncf.OverflowFix.ENABLE if bits else None
    source = openvino.Core().read_model(subject.folder / "float.onnx")
    model = nncf.quantize(
        source,
        nncf.Dataset(subject.calibration),
        subset_size=len(subject.calibration),
        preset=nncf.QuantizationPreset(preset),
        model_type=nncf.ModelType.TRANSFORMER if subject.name in _TRANSFORMERS else None,
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=overflow),
    )
    openvino.save_model(model, target, compress_to_fp16=False)
    return runtimes.openvino(target, 1)


def _errors(
    subject: Subject, make: Callable[..., Any], suffix: str, settings: Sequence[str]
) -> dict[Path, float]:
    errors = {}
    for setting in settings:
        target, record = (subject.folder / f"{setting}{end}" for end in (suffix, ".json"))
        if not record.exists():
            record.write_text(json.dumps(subject.error(make(subject, setting, target))))
        errors[target] = json.loads(record.read_text())
    return errors


def onnxruntime_errors(subject: Subject) -> dict[Path, float]:
    """Rounding every tensor ruins a transformer, so that is tried only for its speed."""
    left_out = "all operators, uint8" if subject.name in _TRANSFORMERS else "nothing"
    return _errors(subject, _onnxruntime, ".onnx", [s for s in ONNXRUNTIME if left_out not in s])


def nncf_errors(subject: Subject) -> dict[Path, float]:
    presets = ["mixed"] if subject.name in _TRANSFORMERS else ["performance", "mixed"]
    return _errors(subject, _nncf, ".xml", [*presets, "mixed, 7 bits"])
