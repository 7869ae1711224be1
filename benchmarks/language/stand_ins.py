"""nnhal's side of the comparison: a saved stand-in, run from C and through `generate`."""

import time
from pathlib import Path
from typing import Any

import torch

import nnhal
import nnhal_transformers
from benchmarks.language.programs import compile_c, made_once, pretrained


def _options(threads: int) -> nnhal.Options:
    return nnhal.Options(devices=["cpu"], fallback=False, threads=threads)


def saved(folder: Path, model: str, bits: int, threads: int) -> Path:
    def write(path: Path) -> None:
        weights = f"int{bits}" if bits < 16 else None
        source = pretrained(model)
        nnhal_transformers.compile(source, weights=weights, options=_options(threads)).save(path)

    return made_once(folder / model / f"nnhal-{bits}", write)


def timer(folder: Path) -> Path:
    prefix = nnhal.get_prefix()
    flags = (f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lnnhal")
    return compile_c(folder / "nnhal_timer", "timer.c", "nnhal_decoder.c", *flags)


class Generating:
    """Times `generate` by when its streamer gets each token."""

    def __init__(self, path: Path, threads: int) -> None:
        self._model = nnhal_transformers.load(path, options=_options(threads))
        self._times: list[float] = []

    def put(self, _: object) -> None:
        self._times.append(time.perf_counter())

    def end(self) -> None:
        pass

    def __call__(self, prompt: list[int], new: int) -> dict[str, Any]:
        """What timer.c prints for one pair."""
        self._times = [time.perf_counter()]
        counts = {"min_new_tokens": new + 1, "max_new_tokens": new + 1}
        ids = torch.tensor([prompt])
        tokens = self._model.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, streamer=self, **counts
        )
        start, _, fed, *_, end = self._times
        found = tokens[0, len(prompt) :].tolist()
        return {"prompt": fed - start, "decoding": end - fed, "tokens": found}
