"""The parts of MindIR's protobuf schema that a conversion reads. Protobuf skips the others."""

from enum import IntEnum
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from nnhal.adapter import BFLOAT16, DType

# Each field has its number and its type, with a star if it is repeated.
_MESSAGES = {
    "Model": {
        "ir_version": (1, "string"),
        "producer_name": (2, "string"),
        "graph": (7, "Graph"),
        "functions": (8, "Graph*"),
        "little_endian": (10, "bool"),
        "primitives": (12, "Primitive*"),
    },
    "Graph": {
        "node": (1, "Node*"),
        "name": (2, "string"),
        "parameter": (3, "Tensor*"),
        "input": (5, "ValueInfo*"),
        "output": (6, "ValueInfo*"),
    },
    "Node": {
        "input": (1, "string*"),
        "output": (2, "string*"),
        "op_type": (4, "string"),
        "attribute": (5, "Attribute*"),
        "domain": (7, "string"),
    },
    "Primitive": {"name": (1, "string"), "op_type": (2, "string"), "attribute": (3, "Attribute*")},
    "ValueInfo": {"name": (1, "string"), "tensor": (2, "Tensor*"), "attr_info": (5, "Attribute")},
    "Attribute": {
        "name": (1, "string"),
        "f": (2, "float"),
        "i": (3, "int64"),
        "d": (4, "double"),
        "s": (5, "bytes"),
        "floats": (8, "float*"),
        "doubles": (9, "double*"),
        "ints": (10, "int64*"),
        "strings": (11, "bytes*"),
        "tensors": (12, "Tensor*"),
        "ref_attr_name": (15, "string"),
        "type": (16, "int32"),
        "values": (17, "Attribute*"),
    },
    "Tensor": {
        "dims": (1, "int64*"),
        "data_type": (2, "int32"),
        "name": (7, "string"),
        "raw_data": (9, "bytes"),
        "external_data": (12, "ExternalData"),
        "compression_type": (16, "int32"),
        "quant_params": (17, "bytes*"),
    },
    "ExternalData": {"location": (1, "string"), "offset": (2, "int64"), "length": (3, "int64")},
}
DTYPES: dict[int, DType] = {
    1: np.dtype("float32"),
    2: np.dtype("uint8"),
    3: np.dtype("int8"),
    4: np.dtype("uint16"),
    5: np.dtype("int16"),
    6: np.dtype("int32"),
    7: np.dtype("int64"),
    9: np.dtype("bool"),
    10: np.dtype("float16"),
    11: np.dtype("float64"),
    12: np.dtype("uint32"),
    13: np.dtype("uint64"),
    16: BFLOAT16,
    17: np.dtype("float64"),
}
OTHER_DTYPES = {8: "string", 14: "complex64", 15: "complex128", 18: "qint4x2"}


class Kind(IntEnum):
    """An attribute's type. Those of numbers are the codes of their element types."""

    UNDEFINED = 0
    FLOAT = 1
    STRING = 8
    BOOL = 9
    DOUBLE = 11
    TENSORS = 19
    TUPLE = 20
    LIST = 21
    DICT = 22
    MEMORY_MONAD = 23
    IO_MONAD = 24
    NONE = 25
    SCALAR = 39


def _model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="mindir.proto", package="mindir")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for key, (number, spelling) in fields.items():
            kind = spelling.removesuffix("*")
            label = "LABEL_OPTIONAL" if kind == spelling else "LABEL_REPEATED"
            typed = (
                {"type": "TYPE_MESSAGE", "type_name": f".mindir.{kind}"}
                if kind in _MESSAGES
                else {"type": f"TYPE_{kind.upper()}"}
            )
            message.field.add(name=key, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("mindir.Model"))


ModelProto = _model_class()
