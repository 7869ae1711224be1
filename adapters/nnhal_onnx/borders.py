"""Plain tensors for a model that takes or gives sequences, optionals, or types such as int4."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, helper

from nnhal import InvalidArgumentError
from nnhal.adapter import Array
from nnhal_onnx.inputs import free_inputs
from nnhal_onnx.registry import INTERNAL
from nnhal_onnx.tensors import DTYPES, NARROW

# By input: the ranks of a sequence's items, or None for an optional that is empty.
Forms: TypeAlias = Mapping[str, tuple[int, ...] | None]


def _content(info: onnx.ValueInfoProto) -> onnx.TypeProto:
    return info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type


def _is_sequence(info: onnx.ValueInfoProto) -> bool:
    return bool(_content(info).HasField("sequence_type"))


def _narrow_type(info: onnx.ValueInfoProto) -> int | None:
    code: int = _content(info).tensor_type.elem_type
    return code if code in NARROW else None


def _varies(info: onnx.ValueInfoProto) -> bool:
    return info.type.HasField("optional_type") or _is_sequence(info)


def _part(info: onnx.ValueInfoProto, which: int | str) -> str:
    return f"{info.name}[{which}]"


def as_array(tensor: Any) -> Any:
    if isinstance(tensor, TensorProto):
        return onnx.numpy_helper.to_array(tensor)
    return np.asarray(tensor) if isinstance(tensor, np.generic) else tensor


class Borders:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._inputs = model, {info.name: info for info in free_inputs(model.graph)}
        self.input_names = [*self._inputs]
        self.output_names = [info.name for info in model.graph.output]
        # Whether only a call can tell which tensors there are.
        self.vary = any(map(_varies, self._inputs.values()))

    def flattened(self, inputs: Mapping[str, Any]) -> tuple[dict[str, Any], Forms]:
        """The tensors for the model that `plain` makes of these forms."""
        feed, forms = dict[str, Any](), dict[str, tuple[int, ...] | None]()
        for name, info in self._inputs.items():
            if inputs.get(name) is None and info.type.HasField("optional_type"):
                forms[name] = None
            elif _is_sequence(info):
                if not isinstance(inputs.get(name), list | tuple):
                    raise InvalidArgumentError(f"the input '{name}' must be a list of arrays")
                items = [*map(as_array, inputs[name])]
                forms[name] = tuple(map(np.ndim, items))
                feed |= {_part(info, index): item for index, item in enumerate(items)}
            elif name in inputs and (code := _narrow_type(info)):
                feed[_part(info, "wide")] = np.asarray(as_array(inputs[name]), DTYPES[NARROW[code]])
            elif name in inputs:
                feed[name] = as_array(inputs[name])
        return {name: x for name, x in inputs.items() if name not in self._inputs} | feed, forms

    def plain(self, forms: Forms) -> onnx.ModelProto:
        own = self._model.graph
        if not any(_varies(x) or _narrow_type(x) for x in (*self._inputs.values(), *own.output)):
            return self._model
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph = model.graph
        del graph.input[:], graph.output[:]
        for info in self._inputs.values():
            _take(graph, info, forms)
        for info in {info.name: info for info in own.output}.values():
            _give(graph, info)
        return model

    def restored(self, results: Mapping[str, Array]) -> Iterator[Array | list[Array]]:
        for info in self._model.graph.output:
            if _is_sequence(info):
                elements, shapes = (results[_part(info, part)] for part in ("elements", "shapes"))
                rows = np.split(elements, np.cumsum(shapes.prod(1)))
                yield [row.reshape(shape) for row, shape in zip(rows, shapes, strict=False)]
            elif code := _narrow_type(info):
                yield results[_part(info, "wide")].astype(helper.tensor_dtype_to_np_dtype(code))
            else:
                yield results[info.name]


def _take(graph: onnx.GraphProto, info: onnx.ValueInfoProto, forms: Forms) -> None:
    """Adds the inputs, and the node that makes `info` of them. An optional is its element."""

    def make(operator: str, *inputs: str, **attributes: Any) -> None:
        graph.node.append(helper.make_node(operator, inputs, [info.name], **attributes))

    if (ranks := forms.get(info.name, ())) is None:
        make("Optional")
    elif _is_sequence(info):
        held = _content(info).sequence_type.elem_type.tensor_type.elem_type
        names = [_part(info, index) for index in range(len(ranks))]
        for name, rank in zip(names, ranks, strict=True):
            graph.input.append(helper.make_tensor_value_info(name, held, [None] * rank))
        make("SequenceConstruct", *names) if names else make("SequenceEmpty", dtype=held)
    elif code := _narrow_type(info):
        wide = graph.input.add(name=_part(info, "wide"), type=_content(info))
        wide.type.tensor_type.elem_type = NARROW[code]
        keeps_infinities = {"saturate": 0} if code == TensorProto.FLOAT8E5M2 else {}
        make("Cast", wide.name, to=code, **keeps_infinities)
    else:
        graph.input.add(name=info.name, type=_content(info))


def _give(graph: onnx.GraphProto, info: onnx.ValueInfoProto) -> None:
    if _is_sequence(info):
        names = [_part(info, "elements"), _part(info, "shapes")]
        graph.node.append(helper.make_node("SequenceParts", [info.name], names, domain=INTERNAL))
        graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    elif code := _narrow_type(info):
        wide = graph.output.add(name=_part(info, "wide"), type=_content(info))
        graph.node.append(helper.make_node("Cast", [info.name], [wide.name], to=NARROW[code]))
    else:
        graph.output.add(name=info.name, type=_content(info))
