"""The public face of a model."""

import os
from dataclasses import dataclass
from pathlib import Path

from nnhal.graph.cached import cached_property
from nnhal.graph.nodes import Value
from nnhal.graph.types import DType, Quantization
from nnhal.model import container, file, pickling
from nnhal.model.network import Network
from nnhal.model.structure import Caller


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A string in `shape` is a symbolic size, or an expression of them."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...]
    quantization: Quantization | None


@dataclass(frozen=True)
class OpInfo:
    """An operator of a model. `source` is the layer or node that it came from."""

    name: str
    type: str
    source: str


class Model:
    """An immutable network, tied to no framework and no device.

    It comes from `nnhal.convert`, `nnhal.load` or a `nnhal.Builder`.
    """

    def __init__(self, content: Network | file.Stored, caller: Caller | None = None) -> None:
        self._content = content
        self._caller = caller

    @cached_property
    def _network(self) -> Network:
        return self._content if isinstance(self._content, Network) else self._content.network()

    @cached_property
    def _digest(self) -> str:
        if isinstance(self._content, Network):
            return file.serialize(self._content)[0]["nnhal.digest"]
        return self._content.digest

    @cached_property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(map(_describe, self._network.input_names, self._network.graph.inputs))

    @cached_property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(map(_describe, self._network.output_names, self._network.graph.outputs))

    @cached_property
    def ops(self) -> tuple[OpInfo, ...]:
        return tuple(
            OpInfo(name, node.op.name, self._network.sources[name])
            for node in self._network.graph.walk()
            for name in node.origins
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.nnhal` file, atomically."""
        container.write(Path(path), *file.serialize(self._network))

    def __reduce__(self) -> tuple[object, ...]:
        return unpickle, (pickling.pack(self._network, compiled_in(self), self._caller),)

    def __repr__(self) -> str:
        inputs, outputs = ([tensor.name for tensor in side] for side in (self.inputs, self.outputs))
        return f"<nnhal.Model {inputs} -> {outputs}, {len(self.ops)} operators>"


def load(path: str | os.PathLike[str]) -> Model:
    """Reads a `.nnhal` file and checks it. Nothing that it holds or names is run or imported."""
    return checked(Model(file.read(Path(path))))


def unpickle(packed: pickling.Packed) -> Model:
    return checked(Model(*pickling.unpack(packed)))


def checked(model: Model) -> Model:
    """`model`, with the decoding and the checks that its file had put off."""
    network_of(model)
    return model


def digest_of(model: Model) -> str:
    """The digest of the graph and the weights: the file's own, or else computed once."""
    return model._digest


def compiled_in(model: Model) -> file.Compiled | None:
    return model._content.compiled if isinstance(model._content, file.Stored) else None


def network_of(model: Model) -> Network:
    return model._network


def caller_of(model: Model) -> Caller | None:
    return model._caller


def _describe(name: str, value: Value) -> TensorInfo:
    shape = tuple(dim if isinstance(dim, int) else str(dim) for dim in value.shape)
    return TensorInfo(name, value.dtype, shape, value.quantization)
