"""`nnhal.convert`: hands a source to the adapter that knows it."""

import gc
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnhal.adapter.hooks import Request, SourceResults
from nnhal.adapter.registry import adapters
from nnhal.errors import Error, InvalidArgumentError, InvalidModelError, UnsupportedError
from nnhal.files.inputs import track_input, unchanged_inputs
from nnhal.graph.types import Array
from nnhal.model import file, orders
from nnhal.model.model import Model, checked, network_of

_LARGE_BYTES = 32 << 20
_FORMATS = (
    ".nnhal, .onnx, .tflite, .mindir, .pt2, TorchScript, .keras, .h5 and frozen .pb files, "
    "and SavedModel folders"
)


def convert(
    source: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> Model:
    """Lowers a framework's model, the path of a model file, or a file's bytes.

    `args` and `kwargs` are example inputs, where the framework needs them. `dynamic_shapes` is as
    in `torch.export`. `signature` picks one of several, and `inputs` and `outputs` name the tensors
    at which to cut a frozen graph.
    """
    return checked(open_source(source, args, kwargs, dynamic_shapes, signature, inputs, outputs))


def open_source(
    source: Any,
    args: Any,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
) -> Model:
    """As `convert`, but a `.nnhal` file's graph is decoded only when something needs it."""
    if isinstance(source, str | os.PathLike):
        source = Path(source)
    elif isinstance(source, bytearray | memoryview):
        source = bytes(source)
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise InvalidArgumentError(f"`kwargs` must be a mapping, not a {type(kwargs).__name__}")
    request = Request(
        source,
        tuple(args) if isinstance(args, tuple | list) else () if args is None else (args,),
        dict(kwargs or {}),
        dynamic_shapes,
        signature,
        [inputs] if isinstance(inputs, str) else inputs,
        [outputs] if isinstance(outputs, str) else outputs,
    )
    stored = isinstance(source, Path | bytes)
    if isinstance(source, Model) or (stored and _is_ours(source)):
        request.forbid("an nnhal model", "dynamic_shapes", "signature", "inputs", "outputs")
        return source if isinstance(source, Model) else Model(file.read(source))
    for name, adapter in adapters():
        if adapter.accepts(source):
            try:
                with unchanged_inputs():
                    if isinstance(source, Path):
                        track_input(source)
                    model = adapter.convert(request)
                return _compacted(model)
            except ModuleNotFoundError as error:
                raise UnsupportedError(
                    f"this model needs the package '{error.name}', which is not installed. "
                    f"Install it, or nnhal with its extra [{name}]."
                ) from error
            except Exception as error:
                # Whatever a file makes a parser or a lowering raise, the file is the cause.
                if not stored or isinstance(error, Error | ImportError | Warning):
                    raise
                raise InvalidModelError(
                    f"{_label(source)} is damaged, or not a valid model: "
                    f"{type(error).__name__}: {error!s:.400}"
                ) from error
    if stored:
        raise InvalidModelError(f"{_label(source)} is not a model: nnhal reads {_FORMATS}")
    raise InvalidArgumentError(
        f"cannot convert a {type(source).__name__}: pass a model of PyTorch, TensorFlow, Keras, "
        f"MindSpore or ONNX, or a path. nnhal reads {_FORMATS}"
    )


def run_source(request: Request, model: Model, inputs: Mapping[str, Array]) -> SourceResults:
    """What the framework itself gives for the file that `model` was converted from."""
    source = request.source
    willing = [] if _is_ours(source) else [a for _, a in adapters() if a.accepts(source)]
    if not willing:
        raise InvalidArgumentError(
            f"{source} has no runtime but nnhal; name the file that it came from"
        )
    try:
        return willing[0].run_source(request, model, inputs)
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"the runtime of {source} is in the package '{error.name}', which is not installed"
        ) from error
    except Error:
        raise
    except Exception as error:
        raise UnsupportedError(f"its own runtime cannot run {source}: {error!s:.400}") from error


def _compacted(model: Model) -> Model:
    """Leaves one copy of the weights in memory, before drivers make theirs."""
    graph = network_of(model).graph
    if graph.constant_bytes() > _LARGE_BYTES:
        # A parsed file or a traced program has the weights too, and is kept by reference cycles.
        gc.collect()
    orders.lay_out(graph)
    return model


def _label(source: Path | bytes) -> str:
    return str(source) if isinstance(source, Path) else "the given data"


def _is_ours(source: Path | bytes) -> bool:
    """Also refuses the files that no adapter can use."""
    if isinstance(source, bytes):
        head = source[:64]
    elif os.path.isdir(source):
        return False
    elif os.path.exists(source) and not os.path.isfile(source):
        raise InvalidModelError(f"{source} is neither a file nor a folder")
    else:
        try:
            with source.open("rb") as opened:
                head = opened.read(64)
        except OSError as error:
            raise InvalidModelError(f"cannot read {source}: {error.strerror}") from None
    if not head:
        raise InvalidModelError(f"{_label(source)} is empty")
    if head.startswith(b"version https://git-lfs"):
        raise InvalidModelError(
            f"{_label(source)} is a Git LFS pointer, not the model. Fetch it with `git lfs pull`."
        )
    return file.recognizes(head) or (isinstance(source, Path) and source.suffix == ".nnhal")
