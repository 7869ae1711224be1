"""Converts a Python callable by having TensorFlow trace it into a graph."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from nnhal import Error, InvalidArgumentError, Model, UnsupportedError
from nnhal.adapter import Array, Call, Request, Slot, trees
from nnhal_tensorflow.graph.operands import Refusal, Refused, Table, Variable
from nnhal_tensorflow.graph.protos import Library, Port, graph_nodes, numpy_dtype
from nnhal_tensorflow.sources.sizes import Clues, shapes_of
from nnhal_tensorflow.sources.tables import live_table
from nnhal_tensorflow.sources.time_distributed import counting_steps
from nnhal_tensorflow.sources.verification import Traced, verify
from nnhal_tensorflow.translation.assembly import Input, Program


@dataclass(frozen=True)
class Traceable:
    """`declared` are the arguments as `tf.TensorSpec`s, if the source knows them by itself.

    With `casts`, it takes tensors of other element types too. `output_names` are for results that
    have no key, and so are the names of the declared specs if `named_specs` is set. With
    `is_graph`, calling it runs a trace too, and with `stock` it has only layers of Keras's own.
    """

    function: Callable[..., Any]
    signature: inspect.Signature
    declared: Mapping[str, Any] | None = None
    casts: bool = False
    named_specs: bool = False
    output_names: Sequence[str] = field(default_factory=list)
    is_graph: bool = False
    stock: bool = False


def convert(source: Traceable, request: Request) -> Model:
    call, clues = _arguments(source, request)
    shapes = shapes_of(clues, request.dynamic_shapes, call.arguments)
    inputs = [
        Input(each.name, _dtype(each, source.casts), shape)
        for each, shape in zip(clues, shapes, strict=True)
    ]
    concrete, results, paths = _trace(source, call, inputs)
    graph = concrete.graph
    message = graph.as_graph_def()
    ports = [Port.parse(tensor.name) for tensor in graph.inputs]
    names = trees.names_of(paths)
    if len(source.output_names) == len(names) and not isinstance(results, Mapping):
        names = trees.distinct(source.output_names)
    variables = {id(variable.handle): variable for variable in concrete.variables}
    program = Program(
        graph_nodes(message),
        Library(message),
        dict(zip(ports, inputs, strict=False)),
        {name: Port.parse(t.name) for name, t in zip(names, graph.outputs, strict=True)},
        {
            port: _captured(port, tensor, variables.get(id(tensor)))
            for port, tensor in zip(ports[len(inputs) :], concrete.captured_inputs, strict=True)
        },
        [operation.name for operation in graph.control_outputs],
    )
    model = program.build(results, replace(call, results=results))
    symbolic = any(not isinstance(size, int) for shape in shapes for size in shape)
    # A `tf.function` without a signature is traced anew for the sizes of each call.
    if not source.is_graph or (source.declared is None and symbolic):
        python = getattr(source.function, "python_function", source.function)
        # The function itself would now answer with the trace that is to be checked.
        run = partial(_tensors_of, tf.function(python) if source.is_graph else python, call)
        traced = Traced(run, concrete, message, inputs, [each.example for each in clues])
        verify(model, traced, [python, call.arguments], source.stock)
    return model


def _results_of(function: Callable[..., Any], call: Call, tensors: Sequence[Any]) -> Any:
    """The structure of the results, and their tensors by path."""
    arguments = inspect.BoundArguments(call.signature, trees.fill(call.arguments, tensors))
    return trees.split({"output": function(*arguments.args, **arguments.kwargs)})


def _tensors_of(function: Callable[..., Any], call: Call, *tensors: Any) -> list[Any]:
    return [tf.convert_to_tensor(x) for x in _results_of(function, call, tensors)[1].values()]


def _arguments(source: Traceable, request: Request) -> tuple[Call, list[Clues]]:
    args, kwargs = request.args, request.kwargs
    if source.declared is None:
        try:
            arguments = source.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InvalidArgumentError(
                f"this model needs example inputs, or a tf.TensorSpec for each: {error}"
            ) from None
    else:
        others = {k: v for k, v in kwargs.items() if k in source.signature.parameters}
        arguments = {**source.declared} | {k: others[k] for k in others if k not in source.declared}
    template, tensors = trees.split(arguments)
    names = trees.names_of([*tensors])
    if source.named_specs:
        pairs = zip(names, tensors.items(), strict=True)
        names = [
            name
            if any(isinstance(key, str) for key in path[1:])
            else getattr(x, "name", "") or name
            for name, (path, x) in pairs
        ]
    call = Call(source.signature, template, trees.distinct(names))
    given = zip(call.names, tensors.values(), strict=True)
    if source.declared is None:
        return call, [Clues(name, example=example) for name, example in given]
    examples: Sequence[Any] = [None] * len(names)
    if args or not kwargs.keys() <= arguments.keys() - source.declared.keys():
        examples = call.flatten(args, kwargs)
    return call, [
        Clues(name, spec, example if trees.is_tensor(example) else None)
        for (name, spec), example in zip(given, examples, strict=True)
    ]


def _dtype(clues: Clues, casts: bool) -> np.dtype[Any]:
    follows_example = clues.example is not None and (casts or clues.declared is None)
    tensor = clues.example if follows_example else clues.declared
    try:
        if isinstance(tensor, tf.RaggedTensor | tf.SparseTensor):
            raise UnsupportedError("only dense tensors are supported")
        return numpy_dtype(tensor.dtype)
    except (TypeError, UnsupportedError) as error:
        raise UnsupportedError(f"input '{clues.name}': {error}") from None


def _trace(
    source: Traceable, call: Call, inputs: Sequence[Input]
) -> tuple[Any, Any, list[trees.Path]]:
    """The concrete function, the structure of its results, and the path of each."""
    found: dict[str, Any] = {}

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def flat(*tensors: Any) -> list[Any]:
        function = tf.__internal__.autograph.tf_convert(source.function, context)
        results, leaves = _results_of(function, call, tensors)
        found.update(results=results["output"], paths=[*leaves])
        trees.map_leaves(_require_plain, results)
        for leaf in leaves.values():
            if isinstance(leaf, tf.RaggedTensor | tf.SparseTensor):
                raise UnsupportedError("only dense tensors can leave a model")
        return [tf.convert_to_tensor(leaf) for leaf in leaves.values()]

    context = tf.__internal__.autograph.control_status_ctx()
    specs = [
        tf.TensorSpec([size if isinstance(size, int) else None for size in x.shape], x.dtype)
        for x in inputs
    ]
    try:
        with counting_steps():
            concrete = tf.function(flat).get_concrete_function(*specs)
    except Error:
        raise
    except Exception as error:
        listed = ", ".join(f"{x.name}: {x.dtype}{list(x.shape)}" for x in inputs)
        raise InvalidArgumentError(
            f"TensorFlow cannot trace the model with the inputs ({listed}): {error}"
        ) from error
    return concrete, found["results"], found["paths"]


def _require_plain(path: trees.Path, leaf: Any) -> None:
    if not isinstance(leaf, Slot | str | int | float | None):
        raise UnsupportedError(
            f"a result is a {type(leaf).__name__}; return tensors in tuples, lists or dicts"
        )


def _captured(port: Port, tensor: Any, variable: Any) -> Variable | Table | Refused | Array:
    """What a tensor from outside the function becomes."""
    if variable is None and tensor.dtype == tf.resource:
        return live_table(tensor)
    try:
        numpy_dtype((tensor if variable is None else variable).dtype)
    except UnsupportedError as error:
        return Refused((Refusal("capture", port.node, str(error)),))
    if variable is None:
        return np.asarray(tensor.numpy())
    return Variable(variable.name.removesuffix(":0"), lambda: np.asarray(variable.numpy()))
