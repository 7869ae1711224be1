"""For the authors and testers of drivers: the contract, its graphs, and direct access."""

from nnhal.driver.access import Context, OpenDevice, Partition
from nnhal.driver.certificate import Certificate
from nnhal.driver.contract import (
    Buffer,
    Deviation,
    DeviceBuffer,
    DeviceInfo,
    Driver,
    Execution,
    Handle,
    HandleKind,
    PartitionTraits,
    Settings,
    Signal,
    Traits,
    current_execution,
)
from nnhal.driver.device_memory import Fence, Memory
from nnhal.driver.flat import FlatGraph
from nnhal.driver.formulas import formula
from nnhal.driver.graphs import graph_of
from nnhal.driver.host_buffers import HostBuffers
from nnhal.driver.identity import LINKED_IN, code_digest
from nnhal.driver.integer_kernels import can_saturate, is_8_bit, saturates
from nnhal.driver.isolation.channel import Channel
from nnhal.driver.isolation.process import WorkerLost, WorkerProcess
from nnhal.driver.library_driver import LibraryContext, LibraryDriver, LibraryModel, SizeInputs
from nnhal.driver.long_sums import counted_shares
from nnhal.driver.lowering import (
    Lowerings,
    averages_natively,
    pad_sources,
    repeat_factors,
    reshape_pattern,
    slice_ends,
    widen_float16,
    windows_meet_input,
)
from nnhal.driver.native import NativeDriver
from nnhal.driver.operands import Guards, int32_refusal
from nnhal.driver.permission import element_type
from nnhal.driver.registry import register, unregister
from nnhal.driver.remote.connection import AgentLost
from nnhal.driver.remote.proxy import CallTimes, RemoteDriver
from nnhal.driver.remote.queued import QueuedRemoteDriver
from nnhal.driver.signing import PrivateKey
from nnhal.driver.vendor_library import importing, memory_errors
from nnhal.errors import DeviceMemoryError
from nnhal.forks import keep_after_fork
from nnhal.graph.difference import differences
from nnhal.graph.dims import Dim
from nnhal.graph.evaluation import evaluate, evaluate_unrounded
from nnhal.graph.nodes import Graph, Node, Value
from nnhal.graph.sizing import size_bounds
from nnhal.graph.types import (
    BFLOAT16,
    ELEMENT_TYPES,
    Array,
    DType,
    TensorType,
    float_info,
    from_npy,
    is_float,
)
from nnhal.graph.validation import validate
from nnhal.model.passes.decomposition import decompose
from nnhal.model.standalone import decode_graph, encode_graph
from nnhal.ops.cases.calibration import type_name

__all__ = [
    "BFLOAT16",
    "ELEMENT_TYPES",
    "LINKED_IN",
    "AgentLost",
    "Array",
    "Buffer",
    "CallTimes",
    "Certificate",
    "Channel",
    "Context",
    "DType",
    "Deviation",
    "DeviceBuffer",
    "DeviceInfo",
    "DeviceMemoryError",
    "Dim",
    "Driver",
    "Execution",
    "Fence",
    "FlatGraph",
    "Graph",
    "Guards",
    "Handle",
    "HandleKind",
    "HostBuffers",
    "LibraryContext",
    "LibraryDriver",
    "LibraryModel",
    "Lowerings",
    "Memory",
    "NativeDriver",
    "Node",
    "OpenDevice",
    "Partition",
    "PartitionTraits",
    "PrivateKey",
    "QueuedRemoteDriver",
    "RemoteDriver",
    "Settings",
    "Signal",
    "SizeInputs",
    "TensorType",
    "Traits",
    "Value",
    "WorkerLost",
    "WorkerProcess",
    "averages_natively",
    "can_saturate",
    "code_digest",
    "counted_shares",
    "current_execution",
    "decode_graph",
    "decompose",
    "differences",
    "element_type",
    "encode_graph",
    "evaluate",
    "evaluate_unrounded",
    "float_info",
    "formula",
    "from_npy",
    "graph_of",
    "importing",
    "int32_refusal",
    "is_8_bit",
    "is_float",
    "keep_after_fork",
    "memory_errors",
    "pad_sources",
    "register",
    "repeat_factors",
    "reshape_pattern",
    "saturates",
    "size_bounds",
    "slice_ends",
    "type_name",
    "unregister",
    "validate",
    "widen_float16",
    "windows_meet_input",
]
