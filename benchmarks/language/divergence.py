"""What fewer bits cost a language model, beside llama.cpp's formats."""

import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

import nnhal
import nnhal_transformers
from benchmarks.bench import Bench
from benchmarks.language import llama_cpp
from benchmarks.language.programs import MODELS, hub_name, pretrained

_PEERS = {"int4": "Q4_0", "int8": "Q8_0"}
# Prose that comes with Python: the first tokens of these sections of its reference.
_TOPICS, _LENGTH = ("objects", "execmodel", "exceptions", "debugger"), 256


def _mean_divergence(logits: Any, expected: Any) -> str:
    total = 0.0
    for ours, theirs in zip(torch.as_tensor(logits), expected, strict=True):
        found, wanted = ours.double().log_softmax(-1), theirs.double().log_softmax(-1)
        total += float((wanted.exp() * (wanted - found)).sum(-1).mean())
    return f"{total / len(expected):.3g}"


def _rows(bench: Bench, name: str) -> list[dict[str, Any]]:
    texts = [" ".join(topics[topic].split()) for topic in _TOPICS]
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub_name(name))
    tokens = torch.tensor([ids[:_LENGTH] for ids in tokenizer(texts).input_ids])
    with torch.no_grad():
        expected = pretrained(name, dtype=torch.float32)(tokens).logits
    folder, rows = bench.folder / "language", []
    options = nnhal.Options(devices=["cpu"], fallback=False, threads=bench.threads)
    for weights, kind in _PEERS.items():
        ours = nnhal_transformers.compile(pretrained(name), weights=weights, options=options)
        with tempfile.TemporaryDirectory() as saved:
            ours.save(saved)
            size = (Path(saved) / "decoder.nnhal").stat().st_size
        theirs = llama_cpp.logits(folder, name, kind, tokens, bench.threads)
        rows.append(
            {
                "model": name,
                "weights": weights,
                "MB": f"{size / 1e6:.1f}",
                "divergence": _mean_divergence(ours(tokens).logits, expected),
                "llama.cpp": kind,
                "its MB": f"{llama_cpp.gguf_file(folder, name, kind).stat().st_size / 1e6:.1f}",
                "its divergence": _mean_divergence(theirs, expected),
            }
        )
        ours.close()
    return rows


def divergence(bench: Bench) -> None:
    """the KL divergence of weights in 4 and 8 bits from float32, against llama.cpp's"""
    rows = [row for name in bench.among(MODELS) for row in _rows(bench, name)]
    bench.show("Mean KL divergence of the next token from float32's, in nats", rows)
