"""What an adapter implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnhal.errors import InvalidArgumentError, UnsupportedError
from nnhal.graph.types import Array
from nnhal.model.model import Model


@dataclass(frozen=True)
class Request:
    """The arguments of `nnhal.convert`. A file or folder is a `pathlib.Path` that exists."""

    source: Any
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    dynamic_shapes: Any = None
    signature: str | None = None
    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None

    def forbid(self, kind: str, *names: str) -> None:
        """Refuses those of the named arguments that were given: they mean nothing for `kind`."""
        for name in names:
            given = getattr(self, name)
            if given is not None and not (name in ("args", "kwargs") and len(given) == 0):
                raise InvalidArgumentError(f"`{name}` does not apply to {kind}; leave it out")


@dataclass(frozen=True)
class SourceResults:
    """What a framework gave, in the order of `model.outputs`. `runtime` is its name and version."""

    runtime: str
    outputs: Sequence[Array]


class Adapter(ABC):
    """Lowers one framework's models. The entry point, in `nnhal.adapters`, is the class.

    Every installed adapter is asked about every source, so `accepts` and `owns` must not import
    the framework. They look in `sys.modules`, or at a file's bytes.
    """

    @abstractmethod
    def accepts(self, source: Any) -> bool:
        """Whether `source`, an object, a `pathlib.Path` or `bytes`, is for this adapter."""

    @abstractmethod
    def convert(self, request: Request) -> Model: ...

    def run_source(
        self, request: Request, model: Model, inputs: Mapping[str, Array]
    ) -> SourceResults:
        """Runs once, in the framework's own runtime, the file that `convert` made `model` of."""
        raise UnsupportedError("the adapter of this format cannot run it in its own runtime")

    def owns(self, tensor_type: type) -> bool:
        """Whether `tensor_type` is one of the framework's tensor classes."""
        return False

    def to_numpy(self, tensor: Any) -> Array:
        """The tensor's content, with any strides. It is only read."""
        raise NotImplementedError

    def share(self, tensor: Any) -> Array:
        """The tensor's own memory, to write a result into."""
        return np.from_dlpack(tensor)

    def from_numpy(self, array: Array) -> Any:
        """A tensor that may take over `array`."""
        raise NotImplementedError
