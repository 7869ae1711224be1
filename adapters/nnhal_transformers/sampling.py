"""Greedy search and sampling with the results of transformers' own, for less work at each token.

Its loop takes a millisecond for a token, and as much again for each processor that bans tokens.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers

from nnhal.adapter import Array
from nnhal_transformers.cache import Cache

_ONLY = np.zeros(1, np.int64)
# For each processor that only bans tokens: its attribute that has them, and the lengths at which.
_BANS: dict[type, tuple[str, Callable[[Any, int], bool]]] = {
    transformers.MinLengthLogitsProcessor: ("eos_token_id", lambda p, n: n < p.min_length),
    transformers.MinNewTokensLengthLogitsProcessor: (
        "eos_token_id",
        lambda p, n: n - p.prompt_length_to_skip < p.min_new_tokens,
    ),
    transformers.SuppressTokensLogitsProcessor: ("suppress_tokens", lambda p, n: True),
    transformers.SuppressTokensAtBeginLogitsProcessor: (
        "begin_suppress_tokens",
        lambda p, n: n == p.begin_index,
    ),
}


def _processed(processors: Any, ids: Array, scores: Array) -> Array:
    """It may change `scores`."""
    for processor in processors:
        if ban := _BANS.get(type(processor)):
            if ban[1](processor, ids.shape[1]):
                tokens = getattr(processor, ban[0]).numpy().astype(np.int64).ravel()
                scores[:, tokens[(tokens >= 0) & (tokens < scores.shape[1])]] = -np.inf
        else:
            found = processor(torch.from_numpy(ids.copy()), torch.from_numpy(scores))
            # A processor may keep what it has given.
            scores = found.float().numpy().copy()
    return scores


class _Stopping:
    def __init__(self, criteria: Any) -> None:
        self._longest, self._ends, self._others = np.inf, set[int](), []
        for criterion in criteria:
            if type(criterion) is transformers.MaxLengthCriteria:
                self._longest = min(self._longest, criterion.max_length)
            elif type(criterion) is transformers.EosTokenCriteria:
                self._ends.update(criterion.eos_token_id.flatten().tolist())
            else:
                self._others.append(criterion)
        self.pads = any(hasattr(criterion, "eos_token_id") for criterion in criteria)

    def __call__(self, ids: Array) -> Array:
        """Which rows have ended."""
        too_long = ids.shape[1] >= self._longest
        ended = np.array([too_long or token in self._ends for token in ids[:, -1].tolist()])
        for criterion in self._others:
            ended |= np.asarray(criterion(torch.from_numpy(ids.copy()), None), bool)
        return ended


@dataclass
class Search:
    """The settings of one call of `generate`."""

    config: Any
    processors: Any
    criteria: Any
    streamer: Any

    def run(self, cache: Cache, ids: Array, logits: Array, mask: Any, positions: Any) -> Array:
        """Goes on after the prompt `ids`, which `cache` has, and whose last `logits` are given."""
        stopping, ended = _Stopping(self.criteria), np.zeros(len(ids), bool)
        while True:
            tokens = self._choose(_processed(self.processors, ids, logits))
            if stopping.pads and ended.any():
                tokens[ended] = int(self.config._pad_token_tensor)
            ids = np.concatenate([ids, tokens], axis=1)
            ended |= stopping(ids)
            if self.streamer is not None:
                self.streamer.put(torch.from_numpy(tokens[:, 0].copy()))
            if ended.all():
                break
            if mask is not None:
                mask = np.concatenate([mask, np.ones_like(tokens)], axis=1)
            if positions is not None:
                positions = positions[..., -1:] + 1
            logits = cache.extend(tokens, mask, positions, _ONLY)[:, 0]
        if self.streamer is not None:
            self.streamer.end()
        return ids

    def _choose(self, scores: Array) -> Array:
        if not self.config.do_sample:
            return np.asarray(scores.argmax(1, keepdims=True))
        chosen: Array = torch.multinomial(torch.from_numpy(scores).softmax(-1), 1).numpy()
        return chosen
