"""A decoder's cache, which is the state of one instance of the compiled step."""

import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
import transformers

from nnhal import InvalidArgumentError, UnsupportedError
from nnhal.adapter import Array
from nnhal_transformers.parts import Parts

# A prompt goes in pieces of a few sizes, so that new lengths find their shapes prepared: of 256
# tokens, then of a multiple of 16, then of the rest.
_LONGEST_PIECE, _PIECE_STEP = 256, 16
_LEAST_CAPACITY = 64
_FIRST = np.zeros(1, np.int64)


class Cache(transformers.Cache):  # type: ignore[misc]
    """It has room for `capacity` tokens in each row, and doubles that when it needs more.

    Use it from one thread at a time. A call that fails or is interrupted leaves it as it was.
    """

    is_compileable = offloading = False

    def __init__(self, parts: Parts, capacity: int) -> None:
        self.parts, self._settings = parts, parts.settings
        self._step = parts.models["decoder"].instance()
        # The states that a lower length does not take back.
        self._recurrent = [
            n for n in self._step.state if n.startswith(("convolution", "recurrence"))
        ]
        self._capacity = self._rounded(capacity)
        self._length = 0
        # Whether the state's own length may differ from `_length`.
        self._stale = False
        self._mask = np.ones((0, 0), bool)
        self._padded = False
        self._deadline: float | None = None
        # The step's inputs that follow from the encoder's result.
        self._source: dict[str, Array] = {}
        # For each row, a number that rows with the same source have in common.
        self._origins = np.zeros(0, np.int64)

    def _rounded(self, capacity: int) -> int:
        power = max(1 << (capacity - 1).bit_length(), _LEAST_CAPACITY)
        return min(power, self._settings.longest or power)

    def attend_to(self, source: Array, mask: Array) -> None:
        """Beams repeat their source, and it is computed once for all of them."""
        if source.ndim != 3 or mask.shape != source.shape[:2]:
            raise InvalidArgumentError(
                f"attention_mask has the shape {mask.shape}, the encoder's result {source.shape}"
            )
        fresh = np.ones(len(source), bool)
        fresh[1:] = (source[1:] != source[:-1]).any((1, 2)) | (mask[1:] != mask[:-1]).any(1)
        found = self.parts.models["cross_attention"].run({"source": source[fresh]})
        self._origins = fresh.cumsum() - 1
        if not fresh.all():
            found = {name: array[self._origins] for name, array in found.items()}
        self._source = {**found, "source_mask": mask.astype(bool)}

    def extend(
        self,
        ids: Array,
        mask: Array | None,
        positions: Array | None,
        kept: Array,
        deadline: float | None = None,
    ) -> Array:
        """Appends `ids`, and gives the logits at the rising indices `kept` of them.

        `mask` covers the tokens so far too, and `positions` only the new ones. `deadline` is a time
        on `time.monotonic`.
        """
        (rows, count), start = ids.shape, self._length
        self._make_room(rows, start + count, mask)
        if positions is None and mask is not None and self._settings.padding_has_no_position:
            positions = np.maximum(self._mask[:, : start + count].cumsum(1)[:, start:] - 1, 0)
        elif positions is None:
            positions = np.arange(start, start + count)[None]
        if positions.shape != ids.shape:
            # Models that also see images have several axes of positions, which agree for text.
            if positions.ndim == 3 and (positions == positions[:1]).all():
                positions = positions[0]
            if positions.shape not in (ids.shape, (1, count), (count,)):
                raise InvalidArgumentError(
                    f"position_ids has the shape {positions.shape}, and the tokens {ids.shape}"
                )
            positions = np.broadcast_to(positions, ids.shape)
        if self._stale:
            self._rewind()
        undo = {name: self._step.state[name] for name in self._recurrent}
        try:
            self._stale, self._deadline = True, deadline
            if count == 1:
                logits = self._run(ids, positions, kept, start + 1)
            else:
                logits = np.concatenate([*self._run_pieces(ids, positions, kept)], axis=1)
        except BaseException:
            self._step.set_state(undo)
            raise
        self._length, self._stale = start + count, False
        return logits

    def _make_room(self, rows: int, length: int, mask: Array | None) -> None:
        if length > (self._settings.longest or length):
            raise InvalidArgumentError(
                f"the text has {length} tokens, and the model takes at most "
                f"{self._settings.longest}; shorten the prompt or ask for fewer new tokens"
            )
        if mask is not None and mask.shape != (rows, length):
            raise InvalidArgumentError(
                f"attention_mask must have the shape {(rows, length)}, for the cached and the new "
                f"tokens, but has {mask.shape}"
            )
        if rows != len(self._mask) and self._length:
            raise InvalidArgumentError(f"the cache has {len(self._mask)} rows, the tokens {rows}")
        if not self._length:
            self._step.reset_state()
            self._stale = False
        if length > self._capacity:
            self._capacity = self._rounded(length)
        if self._mask.shape != (rows, self._capacity) or (self._padded and mask is None):
            self._mask = np.ones((rows, self._capacity), bool)
        self._padded = mask is not None
        if mask is not None:
            self._mask[:, :length] = mask

    def _run_pieces(self, ids: Array, positions: Array, kept: Array) -> Iterator[Array]:
        first, count = 0, ids.shape[1]
        while left := count - first:
            size = min(left - left % _PIECE_STEP or left, _LONGEST_PIECE)
            last = first + (1 if self._settings.recurrent else size)
            wanted = kept[(first <= kept) & (kept < last)] - first
            piece = ids[:, first:last], positions[:, first:last]
            logits = self._run(*piece, wanted if wanted.size else _FIRST, self._length + last)
            yield logits[:, : wanted.size]
            first = last

    def _run(self, ids: Array, positions: Array, kept: Array, length: int) -> Array:
        mask = self._mask[:, :length] if self._settings.exact else self._mask
        inputs = {"input_ids": ids, "position_ids": positions, "attention_mask": mask}
        inputs |= {"logits_to_keep": kept, **self._source}
        left = self._deadline and self._deadline - time.monotonic()
        return self._step.run(inputs, deadline=left)["logits"]

    def _rewind(self) -> None:
        self._step.set_state({"length": np.int64(self._length)})
        if self._settings.exact:
            self._keep_rows(slice(None))

    def _filled(self, name: str) -> Array:
        state = self._step.state[name]
        return state[..., : self._length, :] if name.startswith(("keys", "values")) else state

    def _keep_rows(self, rows: Any) -> None:
        names = [name for name in self._step.state if name != "length"]
        self._step.set_state({name: self._filled(name)[rows] for name in names})

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._length

    def get_max_length(self, layer_idx: int | None = None) -> int:
        return self._settings.longest or -1

    @property
    def batch_size(self) -> int:
        return len(self._mask) if self._length else -1

    @property
    def is_croppable(self) -> bool:
        return not self._settings.recurrent

    def crop(self, tokens_to_remove: int) -> None:
        """Takes back the last `-tokens_to_remove` tokens, with no copy."""
        if tokens_to_remove > 0:
            raise InvalidArgumentError("crop takes a negative number: -2 takes back two tokens")
        if tokens_to_remove and not self.is_croppable:
            raise UnsupportedError("a recurrent state cannot be rewound; keep a copy of the cache")
        self._length, self._stale = max(self._length + int(tokens_to_remove), 0), True

    def reset(self) -> None:
        self._step.reset_state()
        self._length, self._stale, self._source = 0, False, {}

    def batch_select_indices(self, indices: Any) -> None:
        if self._length:
            try:
                rows = np.arange(len(self._mask))[np.asarray(indices)]
            except IndexError as error:
                raise InvalidArgumentError(f"cannot pick rows of the cache: {error}") from None
            if np.array_equal(rows, np.arange(len(self._mask))):
                return
            self._keep_rows(rows)
            self._mask = self._mask[rows]
            if self._source and not np.array_equal(self._origins[rows], self._origins):
                self._source = {name: array[rows] for name, array in self._source.items()}
                self._origins = self._origins[rows]

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.batch_select_indices(np.arange(len(self._mask)).repeat(repeats))

    def reorder_cache(self, beam_idx: Any) -> None:
        self.batch_select_indices(beam_idx)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        twin._step, twin._mask = self._step.instance(copy_state=True), self._mask.copy()
        return twin

    @property
    def layers(self) -> list["_Layer"]:
        """Their `keys` and `values` are copies."""
        names = (name for name in self._step.state if name.startswith("keys."))
        return [_Layer(self, name.removeprefix("keys.")) for name in names]

    @property
    def self_attention_cache(self) -> Self:
        return self

    @property
    def cross_attention_cache(self) -> Any:
        pairs = [torch.from_numpy(x) for name, x in self._source.items() if name != "source_mask"]
        layers = zip(pairs[::2], pairs[1::2], strict=True)
        return SimpleNamespace(layers=[SimpleNamespace(keys=k, values=v) for k, v in layers])

    def __repr__(self) -> str:
        return f"<nnhal_transformers cache of {self._length} tokens in {len(self._mask)} rows>"


@dataclass
class _Layer:
    cache: Cache
    index: str

    @property
    def keys(self) -> torch.Tensor:
        return torch.from_numpy(self.cache._filled(f"keys.{self.index}")).float()

    @property
    def values(self) -> torch.Tensor:
        return torch.from_numpy(self.cache._filled(f"values.{self.index}")).float()
