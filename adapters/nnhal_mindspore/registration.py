"""Makes a custom operator one of MindSpore's primitives, for eager calls and for export."""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import mindspore
import numpy as np

import nnhal
from nnhal import ops
from nnhal.adapter import Array, DType, model_of
from nnhal_mindspore.tensors import mindspore_dtype, numpy_dtype
from nnhal_mindspore.translation.custom import PACKED


class Primitive(mindspore.ops.Custom):  # type: ignore[misc]
    def __init__(self, definition: type[ops.Operator], /, **attributes: Any) -> None:
        plain = [m.name for m in definition.mappings if m.framework == "mindspore" and not m.lower]
        if not plain:
            raise nnhal.InvalidArgumentError(
                f"{definition.name} needs a mapping from 'mindspore' that has no `lower`"
            )
        op = definition(**attributes)

        @lru_cache(maxsize=32)
        def compiled(types: tuple[Any, ...]) -> nnhal.CompiledModel:
            return nnhal.compile(model_of(op, types), options=nnhal.Options(devices=["cpu"]))

        def run(*given: Array | float) -> Any:
            # MindSpore passes a tensor with no axes as a Python number.
            pairs = zip(given, self._dtypes, strict=True)
            arrays = [x if isinstance(x, np.ndarray) else np.array(x, dtype) for x, dtype in pairs]
            return compiled(tuple((x.dtype, x.shape) for x in arrays))(*arrays)

        run.__name__ = plain[0]
        # Without these two, MindSpore takes it for a function that has no result.
        super().__init__(run, out_shape=self.__infer__, out_dtype=self.__infer__)
        self._operator = op
        values = {attribute.name: getattr(op, attribute.name) for attribute in op.schema()}
        self.add_prim_attr(PACKED, json.dumps(values, default=str))

    def _expect(self, dtypes: Iterable[DType]) -> None:
        """MindSpore holds a call to this count, which it took from the function's parameters."""
        self._dtypes = list(dtypes)
        self.add_prim_attr("inputs_num", len(self._dtypes))

    def __call__(self, *tensors: Any) -> Any:
        self._expect(numpy_dtype(x.dtype) for x in tensors)
        return super().__call__(*tensors)

    def __infer__(self, *inputs: Any) -> dict[str, Any]:
        types = [
            (
                numpy_dtype(x["dtype"].element_type()),
                [f"s{i}_{j}" if size < 0 else size for j, size in enumerate(x["shape"])],
            )
            for i, x in enumerate(inputs)
        ]
        self._expect(dtype for dtype, _ in types)
        outputs = model_of(self._operator, types).outputs
        shapes = tuple([n if isinstance(n, int) else -1 for n in y.shape] for y in outputs)
        dtypes = tuple(mindspore.dtype.TensorType(mindspore_dtype(y.dtype)) for y in outputs)
        if len(outputs) == 1:
            return {"shape": shapes[0], "dtype": dtypes[0], "value": None}
        return {"shape": shapes, "dtype": dtypes, "value": None}
