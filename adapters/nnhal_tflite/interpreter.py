"""A drop-in for `tf.lite.Interpreter` and LiteRT's `Interpreter`."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

import nnhal
from nnhal.adapter import Array
from nnhal_tflite.details import details
from nnhal_tflite.errors import BadCallError, raising
from nnhal_tflite.file import reader
from nnhal_tflite.file.records import Signature
from nnhal_tflite.session import Session


class OpResolverType(enum.Enum):
    """LiteRT's sets of kernels. Scripts name them; here the device decides."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """Runs a `.tflite` file on nnhal's devices, through LiteRT's methods.

    `options` stands in for delegates. As in LiteRT, one thread at a time may use an interpreter.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | bytearray | memoryview | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: object = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        *,
        options: nnhal.Options | None = None,
    ) -> None:
        if experimental_delegates:
            raise BadCallError(
                "LiteRT's delegates cannot be used. Pass options=nnhal.Options(devices=[...])."
            )
        self._options = options or nnhal.Options()
        if num_threads is not None:
            if not isinstance(num_threads, int) or num_threads < 1:
                raise BadCallError(f"num_threads should be an int >= 1, not {num_threads!r}")
            self._options = self._options.model_copy(update={"threads": num_threads})
        with raising(ValueError):
            self._file = reader.read(_source(model_path, model_content))
        self._keep_all = experimental_preserve_all_tensors
        self._variables: dict[str, Array] = {}
        self._sessions: dict[int, Session] = {}
        self._main = self._session(0)

    def allocate_tensors(self) -> None:
        """Compiles the model for the inputs' present shapes."""
        self._main.allocate()

    def get_input_details(self) -> list[dict[str, Any]]:
        return [_details(self._main, index) for index in self._main.subgraph.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [_details(self._main, index) for index in self._main.subgraph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        session = self._session(subgraph_index)
        return [_details(session, index) for index in range(len(session.shapes))]

    def num_subgraphs(self) -> int:
        return len(self._file.subgraphs)

    def resize_tensor_input(
        self, input_index: int, tensor_size: npt.ArrayLike, strict: bool = False
    ) -> None:
        """Any size may change, or with `strict` only those that are -1 in the shape signature."""
        sizes = np.array(tensor_size, np.int32)
        if sizes.ndim != 1:
            raise BadCallError(f"Shape should be 1D instead of {sizes.ndim}.")
        self._main.resize(int(input_index), tuple(sizes.tolist()), strict)

    def set_tensor(self, tensor_index: int, value: npt.ArrayLike) -> None:
        """Copies `value`, which must have the tensor's element type and shape."""
        _fill(self._main, int(tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy of the tensor."""
        return self._session(subgraph_index).array(int(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's own memory. Call it again after each `invoke`."""
        return lambda: self._main.array(int(tensor_index))

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        """Resets the states of recurrent layers. As in LiteRT, resource variables are kept."""
        for session in self._sessions.values():
            session.reset_variables()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in sorted(self._file.signatures.items())
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        signatures = self._file.signatures
        if signature_key is None and len(signatures) == 1:
            (signature_key,) = signatures
        if signature_key is None or signature_key not in signatures:
            raise BadCallError(
                f"Invalid signature_key {signature_key!r}: the model has {sorted(signatures)}"
            )
        signature = signatures[signature_key]
        return SignatureRunner(self._session(signature.subgraph), signature)

    def _session(self, index: int) -> Session:
        if not 0 <= index < self.num_subgraphs():
            raise BadCallError(f"subgraph_index {index} is not below {self.num_subgraphs()}")
        if index not in self._sessions:
            self._sessions[index] = Session(
                self._file, index, self._options, self._variables, self._keep_all
            )
        return self._sessions[index]


class SignatureRunner:
    """Calls one signature with its inputs by name. It resizes and allocates as needed."""

    def __init__(self, session: Session, signature: Signature) -> None:
        self._session = session
        self._inputs = dict(sorted(signature.inputs.items()))
        self._outputs = dict(sorted(signature.outputs.items()))

    def __call__(self, /, **inputs: npt.ArrayLike) -> dict[str, Array]:
        session = self._session
        if inputs.keys() != self._inputs.keys():
            raise BadCallError(
                f"Invalid inputs: the signature takes {list(self._inputs)}, got {list(inputs)}"
            )
        for name, value in inputs.items():
            session.resize(self._inputs[name], np.shape(value), strict=False)
        session.allocate()
        for name, value in inputs.items():
            _fill(session, self._inputs[name], value)
        session.invoke()
        return {name: session.array(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return self._described(self._inputs)

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return self._described(self._outputs)

    def _described(self, indices: Mapping[str, int]) -> dict[str, dict[str, Any]]:
        return {name: _details(self._session, index) for name, index in indices.items()}


def _source(path: str | os.PathLike[str] | None, content: Any) -> Path | bytes:
    if path and content:
        raise BadCallError("Can't both provide `model_path` and `model_content`")
    if path and isinstance(path, str | os.PathLike):
        return Path(path)
    if content and isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    raise BadCallError("`model_path` (a path) or `model_content` (bytes) must be specified.")


def _details(session: Session, index: int) -> dict[str, Any]:
    return details(session.tensor(index), session.shapes[index])


def _fill(session: Session, index: int, value: npt.ArrayLike) -> None:
    given, target, name = np.asarray(value), session.array(index), session.tensor(index).name
    if session.tensor(index).data.size and index not in session.subgraph.inputs:
        problem = "It is a constant"
    elif given.dtype.name != target.dtype.name:
        got, expected = given.dtype.name.upper(), target.dtype.name.upper()
        problem = f"Got value of type {got} but expected type {expected}"
    elif given.shape != target.shape:
        problem = f"Dimension mismatch. Got {list(given.shape)} but expected {list(target.shape)}"
    else:
        target[...] = given
        return
    raise BadCallError(f"Cannot set tensor: {problem} for input {index}, name: {name}")
