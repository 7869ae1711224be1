"""Lookup tables with integer keys, whose contents do not change."""

import numpy as np

from nnhal import UnsupportedError, Value
from nnhal.adapter import Array
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.graph.operands import Table
from nnhal_tensorflow.graph.protos import numpy_dtype
from nnhal_tensorflow.lowerings.registry import lowers

_TABLES = (Table,)


def _contents(table: Table) -> tuple[Array, Array]:
    """The keys in rising order, and their values. Of a repeated key, the last counts."""
    if table.load is None:
        raise UnsupportedError("the file does not hold the contents of this table")
    keys, values = table.load()
    if keys.ndim != 1:
        raise UnsupportedError("only tables with one integer for a key are supported")
    ordered, places = np.unique(keys[::-1], return_index=True)
    return ordered, values[::-1][places]


@lowers("LookupTableImportV2", "LookupTableImport", takes=_TABLES)
@lowers("InitializeTableV2", "InitializeTable", takes=_TABLES)
def fill(b: GraphBuilder, table: Table, keys: Value, values: Value) -> list[Value]:
    given = b.fixed(keys, "a table's keys"), b.fixed(values, "a table's values")
    if table.load is None and table.fillable:
        table.load = lambda: given
    elif not all(map(np.array_equal, _contents(table), _contents(Table(lambda: given)))):
        raise UnsupportedError("the model changes a table")
    return []


@lowers("LookupTableFindV2", "LookupTableFind", takes=_TABLES)
def find(b: GraphBuilder, table: Table, x: Value, default: Value) -> Value:
    """A binary search, in as many steps for every key."""
    keys, values = _contents(table)
    if not len(keys):
        return b.broadcast(default, shape=x.shape + values.shape[1:])
    listed, place, span = b.constant(keys, x.dtype), b.full(x.shape, 0, "int32"), len(keys)
    while span > 1:
        middle = b.add(place, span // 2)
        place = b.select(b.less(x, b.gather(listed, middle, axis=0)), place, middle)
        span -= span // 2
    found = b.equal(b.gather(listed, place, axis=0), x)
    found = b.as_shape(found, x.shape + (1,) * (values.ndim - 1))
    return b.select(found, b.gather(b.constant(values, default.dtype), place, axis=0), default)


@lowers("LookupTableSizeV2", "LookupTableSize", takes=_TABLES)
def size(b: GraphBuilder, table: Table) -> Value:
    return b.constant(len(_contents(table)[0]), "int64")


@lowers("LookupTableExportV2", "LookupTableExport", takes=_TABLES)
def export(b: GraphBuilder, table: Table, *, Tkeys: int, Tvalues: int) -> list[Value]:
    keys, values = _contents(table)
    return [b.constant(keys, numpy_dtype(Tkeys)), b.constant(values, numpy_dtype(Tvalues))]
