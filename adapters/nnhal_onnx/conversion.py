"""From a source to a `Model`."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from nnhal import InvalidModelError, Model, UnsupportedError, Value
from nnhal.adapter import Request, Slot
from nnhal_onnx import wire
from nnhal_onnx.builder import Builder
from nnhal_onnx.expansion import check_expansion
from nnhal_onnx.inputs import declare_inputs
from nnhal_onnx.release import require_recent_onnx
from nnhal_onnx.tensors import TensorReader, copy_of
from nnhal_onnx.translation import Translator


def convert(request: Request) -> Model:
    require_recent_onnx()
    request.forbid("an ONNX model", "dynamic_shapes", "signature", "inputs", "outputs")
    model, contents = _parse(request.source)
    check_expansion(model)
    b = Builder()
    reader = TensorReader(request.source if isinstance(request.source, Path) else None)
    reader.attach(model.graph.initializer, contents)
    inputs = declare_inputs(b, model.graph, request.args, request.kwargs)
    results = Translator(b, model, reader).translate(inputs)
    names = [output.name for output in model.graph.output]
    # A graph may list an output twice; a model has it once.
    distinct = dict(zip(names, results, strict=True))
    for name, result in distinct.items():
        if not isinstance(result, Value):
            raise UnsupportedError(f"the output '{name}' is not a tensor of a supported type")
        b.output(name, result)
    places = {name: Slot(index) for index, name in enumerate(distinct)}
    slots = tuple(places[name] for name in names)
    return b.build(slots[0] if len(slots) == 1 else slots)


def _parse(
    source: onnx.ModelProto | Path | bytes,
) -> tuple[onnx.ModelProto, list[memoryview | None]]:
    """The model, and the contents that were taken out of its initializers."""
    label = str(source) if isinstance(source, Path) else "the given model"
    if isinstance(source, onnx.ModelProto):
        model, contents = source, list[memoryview | None]()
    else:
        try:
            model, contents = wire.parse(
                memoryview(source) if isinstance(source, bytes) else copy_of(source)
            )
        except OSError as error:
            raise InvalidModelError(f"cannot read {label}: {error.strerror}") from None
        except DecodeError:
            raise InvalidModelError(
                f"{label} is not a valid ONNX file: it is truncated, damaged or in another format"
            ) from None
    # Files name their opsets since version 3 of the format. Until then there was only one.
    if model.ir_version in (1, 2) and not model.opset_import:
        model = onnx.ModelProto(graph=model.graph, opset_import=[{"version": 1}])
    # Protobuf reads a file that was cut between two fields without complaint.
    for part, content in (("graph outputs", model.graph.output), ("opset", model.opset_import)):
        if not content:
            raise InvalidModelError(
                f"{label} is not a valid ONNX model: it has no {part}, so it is truncated, "
                "unfinished or in another format"
            )
    return model, contents
