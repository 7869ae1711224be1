"""Reading and assigning variables. TensorFlow 1's operators also give the variable back."""

from collections.abc import Callable

from nnhal import UnsupportedError, Value
from nnhal.adapter import differ
from nnhal.adapter import lowerings as shared
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import Variable
from nnhal_tensorflow.lowerings.rearranging import update_slice
from nnhal_tensorflow.lowerings.registry import lowers

_HINTS = ("use_locking", "validate_shape")


@lowers("ReadVariableOp", takes=(Variable,))
def read(b: GraphBuilder, variable: Variable) -> Value:
    return b.read(variable)


@lowers("VariableShape", takes=(Variable,))
def shape(b: GraphBuilder, variable: Variable) -> Value:
    return b.shape_tensor(b.read(variable).shape)


@lowers("VarIsInitializedOp", "IsVariableInitialized", takes=(Variable,))
def is_initialized(b: GraphBuilder, variable: Variable) -> Value:
    return b.constant(True)


@lowers("ResourceGather", takes=(Variable,), ignores=["validate_indices"])
def gather(b: GraphBuilder, variable: Variable, indices: Value, *, batch_dims: int) -> Value:
    axis = batch_dims + (indices.rank if batch_dims < 0 else 0)
    return shared.gather(b, b.read(variable), indices, axis=axis, batch_dims=batch_dims)


@lowers("ResourceGatherNd", takes=(Variable,))
def gather_rows(b: GraphBuilder, variable: Variable, indices: Value) -> Value:
    return shared.gather_nd(b, b.read(variable), indices)


@lowers("AssignVariableOp", "Assign", takes=(Variable,), ignores=_HINTS)
def assign(b: GraphBuilder, variable: Variable, value: Value) -> Variable:
    old = b.read(variable)
    if old.rank != value.rank or any(map(differ, old.shape, value.shape)):
        raise UnsupportedError(f"the variable changes from {old.type} to {value.type}")
    b.write(variable, b.broadcast(value, shape=old.shape) if old.shape != value.shape else value)
    return variable


def _assigning(update: Callable[..., Value]) -> Callable[..., Variable]:
    return lambda b, variable, *inputs: assign(b, variable, update(b, b.read(variable), *inputs))


def _scattering(
    combine: shared.Combine, by_row: bool, negated: bool = False
) -> Callable[..., Value]:
    def update(b: GraphBuilder, x: Value, indices: Value, updates: Value) -> Value:
        if by_row:
            updates = b.broadcast(updates, shape=indices.shape + x.shape[1:])
            indices = b.unsqueeze(indices, -1)
        return shared.scatter(b, x, indices, b.neg(updates) if negated else updates, combine)

    return update


_UPDATES: dict[str, Callable[..., Value]] = {
    "AssignAdd": GraphBuilder.add,
    "AssignAddVariableOp": GraphBuilder.add,
    "AssignSub": GraphBuilder.sub,
    "AssignSubVariableOp": GraphBuilder.sub,
    "ResourceScatterAdd": _scattering("add", True),
    "ResourceScatterMax": _scattering("max", True),
    "ResourceScatterMin": _scattering("min", True),
    "ResourceScatterMul": _scattering("mul", True),
    "ResourceScatterSub": _scattering("add", True, negated=True),
    "ResourceScatterUpdate": _scattering("replace", True),
    "ResourceScatterNdAdd": _scattering("add", False),
    "ResourceScatterNdMax": _scattering("max", False),
    "ResourceScatterNdMin": _scattering("min", False),
    "ResourceScatterNdSub": _scattering("add", False, negated=True),
    "ResourceScatterNdUpdate": _scattering("replace", False),
}
for _name, _update in _UPDATES.items():
    lowers(_name, takes=(Variable,), ignores=_HINTS)(_assigning(_update))


@lowers("ResourceStridedSliceAssign", takes=(Variable,))
def assign_slice(
    b: GraphBuilder,
    variable: Variable,
    *inputs: Value,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Variable:
    updated = update_slice(
        b,
        b.read(variable),
        *inputs,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )
    return assign(b, variable, updated)
