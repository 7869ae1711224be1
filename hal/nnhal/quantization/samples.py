"""Reads calibration samples, and refuses those that no range can be learnt from."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import length_hint
from typing import Any

import numpy as np

from nnhal.compiler.compiled_model import CompiledModel, program_of
from nnhal.errors import InvalidArgumentError
from nnhal.graph.nodes import Graph, Value
from nnhal.graph.types import Array, is_float
from nnhal.model.model import Model, caller_of, network_of
from nnhal.progress import progress
from nnhal.quantization.products import PRODUCTS
from nnhal.runtime.device_array import DeviceArray
from nnhal.runtime.signature import Signature

# With a `max_error`, one sample in so many is held apart, and at most so many.
_HELD_EVERY, _MOST_HELD = 4, 32
_MOST_KEPT = 4


@dataclass(frozen=True)
class Labelled:
    """A sample that messages call by another name than its position, such as that of its file."""

    label: str
    inputs: Any


@dataclass(frozen=True)
class Sample:
    position: int
    label: str
    inputs: Mapping[str, Array]

    def run(self, compiled: CompiledModel) -> list[Array]:
        """A state lasts from one sample to the next, unless that one does not fit it."""
        with _about(self.label):
            try:
                return list(compiled.run(self.inputs).values())
            except InvalidArgumentError:
                if not compiled.state:
                    raise
                compiled.reset_state()
                return list(compiled.run(self.inputs).values())


@contextmanager
def _about(label: str) -> Iterator[None]:
    try:
        yield
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"calibration sample {label}: {error}") from None


def calibrate(
    model: Model, compiled: CompiledModel, given: Iterable[Any], hold_apart: bool
) -> tuple[int, list[Sample]]:
    """Runs `compiled` on the samples. Gives their number, and a few of them to measure errors on.

    If those are to be held apart, it does not run them.
    """
    signature, choices = Signature(program_of(compiled)), random.Random(0)
    extremes: dict[str, tuple[Any, Any]] = {}
    kept: list[Sample] = []
    every, most = (_HELD_EVERY, _MOST_HELD) if hold_apart else (1, _MOST_KEPT)
    total, first, last = length_hint(given), "", ""
    with progress("calibrating") as show:
        for position, item in enumerate(given):
            show(f"sample {position + 1}" + f" of {total}" * (position < total))
            sample = _checked(model, signature, position, item, extremes)
            first, last = first or sample.label, sample.label
            if position % every == every // 4:
                # A reservoir: each of them is as likely to be there at the end.
                slot = len(kept) if len(kept) < most else choices.randrange(position // every + 1)
                if slot < most:
                    copies = {name: array.copy() for name, array in sample.inputs.items()}
                    dropped = kept[slot : slot + 1]
                    kept[slot : slot + 1] = [Sample(position, sample.label, copies)]
                    if hold_apart:
                        if not dropped:
                            continue
                        (sample,) = dropped
            sample.run(compiled)
    if not first:
        raise InvalidArgumentError(
            f"`calibration` is empty: sample 0 should have the inputs {_names(model)}"
        )
    if not kept:
        raise InvalidArgumentError(
            "`max_error` is measured on samples that are held apart, so `calibration` needs at "
            "least 2, and better 100"
        )
    _require_variation(
        model, extremes, f"samples {first} to {last}" if position else f"sample {first}"
    )
    return position + 1, sorted(kept, key=lambda sample: sample.position)


def _names(model: Model) -> str:
    return ", ".join(repr(tensor.name) for tensor in model.inputs)


def _checked(
    model: Model,
    signature: Signature,
    position: int,
    item: Any,
    extremes: dict[str, tuple[Any, Any]],
) -> Sample:
    label, item = (item.label, item.inputs) if isinstance(item, Labelled) else (str(position), item)
    inputs = {}
    with _about(label):
        for index, (name, tensor) in enumerate(
            zip(signature.input_names, _in_order(model, signature, item), strict=True)
        ):
            array = signature.as_input(
                index, tensor.numpy() if type(tensor) is DeviceArray else tensor
            )
            assert isinstance(array, np.ndarray)
            inputs[name] = array
            if not array.size:
                continue
            low, high = array.min(), array.max()
            if is_float(array.dtype) and not (np.isfinite(low) and np.isfinite(high)):
                place = np.argwhere(~np.isfinite(array))[0].tolist()
                raise InvalidArgumentError(
                    f"input '{name}' is not finite: it has {array[(*place,)]} at {place}"
                )
            before = extremes.get(name, (low, high))
            extremes[name] = min(before[0], low), max(before[1], high)
        if inputs and not any(array.size for array in inputs.values()):
            raise InvalidArgumentError(f"input {_names(model)} is empty")
    return Sample(position, label, inputs)


def _in_order(model: Model, signature: Signature, item: Any) -> Sequence[Any]:
    """A sample is what `run` takes, or what a call takes: a tuple of arguments, or one."""
    if isinstance(item, Mapping):
        return signature.by_name(item)
    several = isinstance(item, tuple) or (
        isinstance(item, list) and (len(model.inputs) > 1 or all(hasattr(x, "shape") for x in item))
    )
    arguments, caller = tuple(item) if several else (item,), caller_of(model)
    return caller.flatten(arguments, {}) if caller else signature.by_position(arguments, {})


def _require_variation(model: Model, extremes: Mapping[str, tuple[Any, Any]], labels: str) -> None:
    """A mask or a first state may be constant, unless it is all that some layer reads."""
    network = network_of(model)
    flat = {name: low for name, (low, high) in extremes.items() if low == high}
    for name, value in zip(network.input_names, network.graph.inputs, strict=False):
        feeds = is_float(value.dtype) and value.type.size != 1
        if name in flat and (
            len(flat) == len(extremes) or (feeds and _feeds_layer(network.graph, value))
        ):
            raise InvalidArgumentError(
                f"calibration {labels}: input '{name}' is "
                f"constant, {flat[name]} throughout. Give inputs like the real ones."
            )


def _feeds_layer(graph: Graph, source: Value) -> bool:
    alone, constants = {source}, {y for node in graph.from_shapes() for y in node.outputs}
    for node in graph.nodes:
        inputs = {x for x in node.inputs if x.data is None and x not in constants}
        if inputs and inputs <= alone:
            if isinstance(node.op, PRODUCTS) or node.op.name == "MatMul":
                return True
            alone.update(node.outputs)
    return False
