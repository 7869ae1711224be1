"""Stand-ins against PyTorch: the time to compile one, and to transcribe."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import transformers

import nnhal
import nnhal_transformers
from benchmarks.bench import Bench
from benchmarks.language.programs import MODELS, pretrained
from benchmarks.timing import interleaved

_WEIGHTS = {"as stored": None, "int4": "int4"}
_TOKENS, _RATE = 48, 16000


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compiling(bench: Bench) -> None:
    """nnhal_transformers.compile against torch.export alone, with a symbolic batch and length"""
    torch.set_num_threads(bench.threads)
    options, rows = nnhal.Options(devices=["cpu"], threads=bench.threads), []
    ids, free = torch.arange(16).view(2, 8), dict.fromkeys((0, 1), torch.export.Dim.AUTO)
    for name in bench.among(MODELS):
        model, shapes = pretrained(name), {"input_ids": free, "use_cache": None}
        export = partial(torch.export.export, model, (ids,), {"use_cache": False})
        jobs = {"export": partial(export, dynamic_shapes=shapes)} | {
            label: partial(nnhal_transformers.compile, model, weights=weights, options=options)
            for label, weights in _WEIGHTS.items()
        }
        # The first round pays for imports.
        rounds = [{label: _seconds(job) for label, job in jobs.items()} for _ in range(2)]
        best = {label: min(times[label] for times in rounds) for label in jobs}
        ratios = {f"{label} / export": best[label] / best["export"] for label in _WEIGHTS}
        rows.append({"model": name, **{f"{k}, s": v for k, v in best.items()}, **ratios})
    bench.show("compiling a stand-in", rows)


def speech(bench: Bench) -> None:
    """Whisper's generate against PyTorch's in float32, for 48 tokens of one window"""
    torch.set_num_threads(bench.threads)
    options, rows = nnhal.Options(devices=["cpu"], threads=bench.threads), []
    at = np.arange(10 * _RATE, dtype=np.float32) / _RATE
    sound = 0.3 * np.sin(2 * np.pi * (200 + 100 * np.sin(3 * at)) * at) * np.sin(5 * at)
    for name in bench.among(["whisper-tiny", "whisper-base"]):
        model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(f"openai/{name}")
        extractor = transformers.AutoFeatureExtractor.from_pretrained(f"openai/{name}")
        given = dict(extractor(sound, sampling_rate=_RATE, return_tensors="pt"))
        given |= {"min_new_tokens": _TOKENS, "max_new_tokens": _TOKENS}
        models = {
            "pytorch": model,
            "nnhal": nnhal_transformers.compile(model, options=options),
            "int8": nnhal_transformers.compile(model, weights="int8", options=options),
        }
        for language in (None, "en"):
            jobs = {k: partial(m.generate, **given, language=language) for k, m in models.items()}
            expected = jobs["pytorch"]()
            if not torch.equal(jobs["nnhal"](), expected) or len(expected.unique()) < 2:
                raise SystemExit(f"{name} gave other tokens than PyTorch does, or only one token")
            times = {k: t.p10 for k, t in interleaved(jobs, max(bench.rounds // 4, 1)).items()}
            row = {"model": name, "language": "given" if language else "detected"}
            ratios = {f"{k} / pytorch": times[k] / times["pytorch"] for k in ("nnhal", "int8")}
            rows.append(row | {f"{k}, ms": ms for k, ms in times.items()} | ratios)
    bench.show("transcribing", rows)
