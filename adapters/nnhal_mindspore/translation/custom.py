"""Primitives that an operator package maps to its own operators."""

import json
from collections.abc import Sequence
from typing import Any

from nnhal import UnsupportedError
from nnhal.adapter import CustomLowering, custom_lowering
from nnhal_mindspore.file.records import Primitive
from nnhal_mindspore.lowerings.registry import ANNOTATIONS, conformed
from nnhal_mindspore.lowerings.site import Site

# Holds a custom operator's attributes as JSON, so that their names cannot meet a primitive's own.
PACKED = "nnhal_attributes"
# What `ops.Custom` notes about how to run it in MindSpore.
_OF_CUSTOM = {
    *("func_name", "func_type", "func_compile_attrs", "func_source_str", "fn_id", "imply_path"),
    *("uniq_name", "reg_op_name", "inputs_num", "attr_names", "pure_input_names", "multi_output"),
    *("fake_output", "single_scalar_output", "autodiff", "cpp_infer_shape", "cpp_infer_type"),
    *("custom_callback_func", "custom_inputs_type"),
}


def names_of(primitive: Primitive) -> list[str]:
    """An `ops.Custom` goes by its function's name, or by the one that it was registered under."""
    if primitive.operator != "Custom":
        return [primitive.operator]
    given = (primitive.attributes.get(key) for key in ("func_name", "reg_op_name"))
    return [name.rpartition(":")[2] for name in given if isinstance(name, str)] or ["Custom"]


def mapped(primitive: Primitive) -> CustomLowering | None:
    return next(filter(None, (custom_lowering("mindspore", n) for n in names_of(primitive))), None)


def lower(b: Site, primitive: Primitive, inputs: Sequence[Any], declared: Any) -> Any:
    lowering = mapped(primitive)
    if lowering is None:
        raise UnsupportedError("no operator package maps it")
    given = {k: x for k, x in primitive.attributes.items() if k not in _OF_CUSTOM | ANNOTATIONS}
    given |= json.loads(given.pop(PACKED, "{}"))
    results = lowering(b, [None if x is None else b.tensor(x) for x in inputs], given)
    several = isinstance(declared, tuple) or len(results) > 1
    # Where C++ infers the types, the file may have placeholders.
    inferred = not any(key.startswith("cpp_infer") for key in primitive.attributes)
    return conformed(b, tuple(results) if several else results[0], declared if inferred else None)
