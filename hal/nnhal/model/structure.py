"""How a call's arguments and results map onto a model's flat lists of tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from nnhal.errors import InvalidModelError
from nnhal.graph import limits


@dataclass(frozen=True)
class Slot:
    """The place of the model's output number `index` in a structure.

    A structure is made of slots, tuples, lists, dicts, strings, numbers, booleans and None.
    """

    index: int


class Caller(Protocol):
    """The source framework's way of calling. It is not saved with the model.

    It may have a `compiled_class`: a subclass of `CompiledModel` for `nnhal.compile` to give.
    """

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """The tensors of a call, in the order of the model's inputs."""

    def unflatten(self, outputs: Sequence[Any]) -> Any:
        """The model's outputs in the source's own structure."""


def fill(structure: Any, outputs: Sequence[Any]) -> Any:
    if isinstance(structure, Slot):
        return outputs[structure.index]
    if isinstance(structure, dict):
        return {key: fill(item, outputs) for key, item in structure.items()}
    if isinstance(structure, tuple | list):
        return type(structure)(fill(item, outputs) for item in structure)
    return structure


def encode(structure: Any) -> Any:
    """The structure as JSON: each level is a pair of its kind and its content."""
    if isinstance(structure, Slot):
        return ["output", structure.index]
    if isinstance(structure, dict):
        return ["dict", [[encode(key), encode(item)] for key, item in structure.items()]]
    if isinstance(structure, tuple | list):
        return ["tuple" if isinstance(structure, tuple) else "list", list(map(encode, structure))]
    if isinstance(structure, float):
        return ["float", repr(float(structure))]
    if structure is None or isinstance(structure, str | int):
        return ["literal", structure]
    raise InvalidModelError(f"an output structure cannot hold a {type(structure).__name__}")


def decode(encoded: Any, output_count: int, depth: int = 0) -> Any:
    limits.NESTING.check(depth, "the output structure")
    inside = (output_count, depth + 1)
    match encoded:
        case ["output", int(index)] if 0 <= index < output_count:
            return Slot(index)
        case ["dict", list(pairs)]:
            return {decode(key, 0, depth + 1): decode(item, *inside) for key, item in pairs}
        case ["tuple", list(items)]:
            return tuple(decode(item, *inside) for item in items)
        case ["list", list(items)]:
            return [decode(item, *inside) for item in items]
        case ["float", str(text)]:
            return float(text)
        case ["literal", (None | str() | int()) as literal]:
            return literal
    raise InvalidModelError(f"the output structure has a bad entry: {encoded!r:.80}")
