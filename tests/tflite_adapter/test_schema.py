"""Our copy of the schema's facts agrees with the schema that LiteRT installs."""

import re

import pytest
from ai_edge_litert import schema_py_generated as theirs

from nnhal_tflite.file import schema
from nnhal_tflite.lowering.operation import LOWERINGS

FORMATS = {"Bool": "?", "Int8": "b", "Int32": "i", "Int64": "q", "Float32": "f"}
# The schema keeps the slots of these, but no longer has accessors for them.
DEPRECATED = {"new_height", "new_width"}


@pytest.mark.parametrize(
    ("names", "enumeration"),
    [
        (schema.OPERATORS, theirs.BuiltinOperator),
        (schema.TENSOR_TYPES, theirs.TensorType),
        (schema.ACTIVATIONS, theirs.ActivationFunctionType),
        (schema.PADDINGS, theirs.Padding),
    ],
)
def test_enumerations_agree(names, enumeration):
    assert [getattr(enumeration, name) for name in names] == list(range(len(names)))


class Recorder:
    """Stands in for a flatbuffer builder, to see how the schema's code stores a field."""

    def __getattr__(self, method):
        def record(slot, value, default):
            self.seen = slot, re.fullmatch(r"Prepend(\w+)Slot", method)[1], default

        return record


@pytest.mark.parametrize(("key", "entry"), schema.OPTIONS.items(), ids=str)
def test_option_tables_agree(key, entry):
    (union, number), (table, fields) = key, entry
    assert (
        getattr([theirs.BuiltinOptions, theirs.BuiltinOptions2][union - 1], f"{table}Options")
        == number
    )
    for slot, field in enumerate(fields.split()):
        name, format, default = re.fullmatch(r"(\w+):([^=]+)=?(.*)", field).groups()
        if name not in DEPRECATED:
            recorder = Recorder()
            getattr(theirs, f"{table}OptionsAdd{name.title().replace('_', '')}")(recorder, 0)
            their_slot, kind, their_default = recorder.seen
            assert (slot, int(default or 0)) == (their_slot, their_default)
            assert FORMATS.get(kind, "offset") == ("offset" if format[0] in "s[" else format)


def test_each_lowering_names_an_operator_and_a_table_that_exist():
    tables = {None, *(table for table, _ in schema.OPTIONS.values())}
    assert {lowering.options for lowering in LOWERINGS.values()} == tables
    assert {name for name, custom in LOWERINGS if not custom} <= set(schema.OPERATORS)
