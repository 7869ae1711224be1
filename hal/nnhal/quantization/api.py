"""`nnhal.quantize`."""

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from nnhal.compiler.compiled_model import compile
from nnhal.compiler.options import Options
from nnhal.compiler.selection import Selection
from nnhal.driver.access import OpenDevice
from nnhal.errors import InvalidArgumentError
from nnhal.model import container, file
from nnhal.model.model import Model, caller_of, network_of
from nnhal.model.network import Network
from nnhal.quantization.budget import layer_errors, within_budget
from nnhal.quantization.claims import claims_of
from nnhal.quantization.measurement import Results, error_of, on_cpu, results_of
from nnhal.quantization.preparation import prepared
from nnhal.quantization.products import is_product
from nnhal.quantization.quantizer import Quantizer
from nnhal.quantization.regions import INTEGER_LEVELS
from nnhal.quantization.report import LayerEntry, QuantizationReport
from nnhal.quantization.schemes import Level

_WEIGHTS = {"int4": Level.INT4_WEIGHTS, "int8": Level.INT8_WEIGHTS}
_ACTIVATIONS = {"int8": Level.INT8, "int16": Level.INT16}
_ALARMING_ERROR = 0.25


class QuantizedModel(Model):
    """A model with the `report` of its making, which a file does not keep."""

    def __init__(self, network: Network, source: Model, report: QuantizationReport) -> None:
        super().__init__(network, caller_of(source))
        self.report = report

    def save(self, path: str | os.PathLike[str]) -> None:
        """With the graph's text compressed, since it lists the scales."""
        metadata, tensors = file.serialize(self._network)
        file.compress(metadata, tensors)
        container.write(Path(path), metadata, tensors)


def quantize(
    model: Model,
    *,
    weights: Literal["int4", "int8"] = "int8",
    activations: Literal["int8", "int16"] | None = None,
    calibration: Iterable[Any] | None = None,
    max_error: float | None = None,
    device: str | None = None,
) -> QuantizedModel:
    """A model like `model` with fewer bits. Inputs and outputs keep their types.

    `activations` makes it compute in integers, with ranges from `calibration`: inputs as `run`
    takes them, which are read once. `max_error` bounds the outputs' relative error on samples that
    are held apart. With `device`, it takes the forms that this device runs.
    """
    _check(model, weights, activations, calibration, max_error, device)
    options = Options(devices=[device], fallback=False) if device else None
    target = Selection(options, model).order[0] if options else None
    level = _ACTIVATIONS[activations] if activations else _needed_by(target, model)
    if calibration is None and (level or max_error):
        cause = (
            "`max_error`" if max_error else "`activations`" if activations else f"device '{device}'"
        )
        raise InvalidArgumentError(
            f"{cause} needs `calibration`: an iterable of inputs like those that the model will get"
        )
    quantizer = Quantizer(model, _WEIGHTS[weights], level, calibration, bool(max_error), target)
    network, report = _finished(quantizer, max_error and float(max_error), target)
    for note in report.notes:
        warnings.warn(note, stacklevel=2)
    return QuantizedModel(network, model, report)


def _check(
    model: Any, weights: Any, activations: Any, calibration: Any, max_error: Any, device: Any
) -> None:
    if not isinstance(model, Model):
        raise InvalidArgumentError(
            f"quantize takes a nnhal.Model, not a {type(model).__name__}: call nnhal.convert first"
        )
    if not isinstance(weights, str) or weights not in _WEIGHTS:
        raise InvalidArgumentError(f"`weights` must be 'int4' or 'int8', not {weights!r}")
    if activations is not None and not (
        isinstance(activations, str) and activations in _ACTIVATIONS
    ):
        raise InvalidArgumentError(f"`activations` must be 'int8' or 'int16', not {activations!r}")
    single = isinstance(calibration, Mapping | str | bytes | os.PathLike)
    iterable = isinstance(calibration, Iterable) or hasattr(calibration, "__getitem__")
    if calibration is not None and (single or not iterable):
        raise InvalidArgumentError(
            "`calibration` must be an iterable of samples, such as a list with a dict of inputs "
            f"for each, not a {type(calibration).__name__}"
        )
    number = isinstance(max_error, Real) and not isinstance(max_error, bool)
    if max_error is not None and not (number and 0 < max_error < math.inf):
        raise InvalidArgumentError(
            f"`max_error` must be a positive share, such as 0.02 for 2%, not {max_error!r:.80}"
        )
    if device is not None and not (isinstance(device, str) and device):
        raise InvalidArgumentError(f"`device` must be a device's name, not {device!r:.80}")


def _needed_by(device: OpenDevice | None, model: Model) -> Level | None:
    """The activations of a device that runs the model's layers only in integers."""
    if device is None:
        return None
    graph = prepared(network_of(model).graph)
    claims, products = claims_of(device, graph), [*filter(is_product, graph.walk())]
    if not all(node.output in claims.needs_integers for node in products):
        return None
    return next(
        (each for each in INTEGER_LEVELS if any(claims.form(n, each) for n in products)), None
    )


def _finished(
    quantizer: Quantizer, budget: float | None, device: OpenDevice | None
) -> tuple[Network, QuantizationReport]:
    source, samples = quantizer.source, quantizer.samples
    levels: Mapping[Any, Level] = {node: ladder[0] for node, ladder in quantizer.ladders.items()}
    at_outputs: Mapping[Any, float] = {}
    own: Mapping[Any, float] = {}
    if samples:
        with on_cpu(source) as compiled:
            expected = results_of(compiled, samples)
        if budget:
            levels, at_outputs = within_budget(quantizer, expected, budget)
        own = layer_errors(quantizer, levels).own
    network = quantizer.network(levels)
    report = QuantizationReport(
        scheme=quantizer.scheme,
        float_bytes=source.graph.constant_bytes(),
        bytes=network.graph.constant_bytes(),
        layers=[
            LayerEntry(
                name=node.origins[0],
                source=source.sources[node.origins[0]],
                type=node.op.name,
                precision=str(level),
                error=own.get(node),
                output_error=at_outputs.get(node),
            )
            for node, level in levels.items()
        ],
        samples=quantizer.count,
        measured_samples=len(samples),
        max_error=budget,
        notes=quantizer.notes,
    )
    return network, _measured(report, network, quantizer, expected, device) if samples else report


def _measured(
    report: QuantizationReport,
    network: Network,
    quantizer: Quantizer,
    expected: Results,
    device: OpenDevice | None,
) -> QuantizationReport:
    with on_cpu(network) as compiled:
        found = results_of(compiled, quantizer.samples)
    error, notes = error_of(found, expected).measured, list(report.notes)
    if error > _ALARMING_ERROR and not report.max_error:
        notes.append(f"quantizing changes the outputs by {error:.0%}: set a `max_error`")
    fields: dict[str, Any] = {"error": error, "float_milliseconds": expected.milliseconds}
    if device:
        options = Options(devices=[device.info.name], seed=0)
        with compile(Model(network), options=options) as compiled:
            found = results_of(compiled, quantizer.samples[:2])
            partitions = [entry.device for entry in compiled.report.partitions]
        fields |= {"device": device.info.name, "partitions": partitions}
        floats = sum(layer.precision == str(Level.FLOAT) for layer in report.layers)
        if floats and {*partitions} != {device.info.name}:
            notes.append(
                f"to meet max_error, {floats} layers stay in floats, and the model has "
                f"{len(partitions)} partitions on '{device.info.name}' and beside it"
            )
    return report.model_copy(update={**fields, "milliseconds": found.milliseconds, "notes": notes})
