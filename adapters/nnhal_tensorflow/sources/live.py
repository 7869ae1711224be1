"""Keras models, functions and modules that are in memory."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import tensorflow as tf

from nnhal import Model, UnsupportedError
from nnhal.adapter import Request, trees
from nnhal_tensorflow.sources import tracing
from nnhal_tensorflow.sources.saved_model import pick_signature
from nnhal_tensorflow.sources.tracing import Traceable


def convert(request: Request) -> Model:
    source = request.source
    request.forbid("a model that is not a frozen graph", "inputs", "outputs")
    given = request.args or request.kwargs
    signatures = {**getattr(source, "signatures", {})}
    if signatures and (request.signature or not (callable(source) and given)):
        source = signatures[pick_signature([*signatures], request.signature)]
    else:
        request.forbid("a model without signatures", "signature")
    if isinstance(source, tf.types.experimental.ConcreteFunction):
        return tracing.convert(_concrete(source), request)
    if hasattr(source, "get_concrete_function"):
        return tracing.convert(_function(source), request)
    if hasattr(source, "call") and hasattr(source, "get_config"):
        return tracing.convert(_keras(source, bool(given)), request)
    if not callable(source):
        raise UnsupportedError("the loaded SavedModel has no signatures and cannot be called")
    method = source.__call__
    if hasattr(method, "get_concrete_function"):
        return tracing.convert(_function(method), request)
    return tracing.convert(Traceable(method, inspect.signature(method)), request)


def _plain_signature(function: Any, constants: Mapping[str, Any]) -> inspect.Signature:
    """The signature of a TensorFlow function, with `constants` for defaults."""
    parameters = [
        inspect.Parameter(p.name, p.kind, default=constants.get(p.name, p.default))
        for p in function.function_type.parameters.values()
    ]
    return inspect.Signature(parameters, __validate_parameters__=False)


def _function(function: Any) -> Traceable:
    signature = _plain_signature(function, {})
    if function.input_signature is None:
        return Traceable(function, signature, is_graph=True)
    declared = signature.bind(*function.input_signature).arguments
    return Traceable(function, signature, declared, named_specs=True, is_graph=True)


def _concrete(function: Any) -> Traceable:
    args, kwargs = function.structured_input_signature
    declared = _plain_signature(function, {}).bind(*args, **kwargs).arguments
    constants = {name: value for name, value in declared.items() if not trees.split(value)[1]}
    signature = _plain_signature(function, constants)
    return Traceable(function, signature, declared, named_specs=True, is_graph=True)


def _keras(model: Any, has_examples: bool) -> Traceable:
    if not isinstance(model, tf.Module | tf.__internal__.tracking.Trackable):
        raise UnsupportedError(
            "this Keras model has another backend; load it again with KERAS_BACKEND=tensorflow"
        )
    signature = inspect.signature(model.call)

    def infer(*args: Any, **kwargs: Any) -> Any:
        """As `predict` does: left to their defaults, the augmentation layers would train."""
        if "training" not in signature.bind(*args, **kwargs).arguments:
            kwargs.setdefault("training", False)
        with _without_cudnn(model):
            return model(*args, **kwargs)

    source = Traceable(infer, signature, casts=True, stock=_is_stock(model))
    inputs = _keras_inputs(model, has_examples)
    if inputs is not None:
        specs = trees.map_leaves(lambda _, x: tf.TensorSpec(x.shape, x.dtype, x.name), inputs)
        names = getattr(getattr(model, "_functional", model), "output_names", None) or []
        source = replace(source, named_specs=True, output_names=names)
    elif not has_examples and (shape := (model.get_build_config() or {}).get("input_shape")):
        if not all(isinstance(size, int | None) for size in shape):
            return source
        specs = tf.TensorSpec([None, *shape[1:]], getattr(model, "input_dtype", "float32"))
    else:
        return source
    return replace(source, declared={next(iter(source.signature.parameters)): specs})


def _is_stock(model: Any) -> bool:
    kinds = {type(layer) for layer in model._flatten_layers()}
    return all(x.__module__.startswith("keras.") and x.__name__ != "Lambda" for x in kinds)


@contextmanager
def _without_cudnn(model: Any) -> Iterator[None]:
    """On a machine with a GPU, recurrent layers would trace into cuDNN's opaque operator."""
    layers = [layer for layer in model._flatten_layers() if getattr(layer, "use_cudnn", False)]
    with ExitStack() as restore:
        for layer in layers:
            restore.callback(setattr, layer, "use_cudnn", layer.use_cudnn)
            layer.use_cudnn = False
        yield


def _keras_inputs(model: Any, has_examples: bool) -> Any:
    """The symbolic inputs of a functional or a sequential model, or None."""
    if not getattr(model, "inputs", None):
        return None
    graph = getattr(model, "_functional", model)
    # A sequential model without an Input takes over its first call's batch size, yet accepts any.
    if graph is not model and graph.inputs[0].shape[0] is not None and has_examples:
        return None
    return graph.input
