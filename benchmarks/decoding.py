"""Text generation by a model that takes and gives its keys and values, as exporters write it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks import float_models, runtimes
from benchmarks.bench import Bench
from benchmarks.timing import interleaved

_NEW_TOKENS = 64
MODEL = "distilbert/distilgpt2"


class Step(torch.nn.Module):  # type: ignore[misc]
    """Takes new tokens and each layer's keys and values; gives the next logits and the new ones."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Any, past: Sequence[Any]) -> tuple[Any, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1).logits
        return logits[0, -1], *(x for layer in cache.layers for x in (layer.keys, layer.values))

    def empty_past(self, length: int = 0) -> list[Any]:
        config = self.model.config
        shape = (1, config.n_head, length, config.n_embd // config.n_head)
        return [np.zeros(shape, np.float32) for _ in range(2 * config.n_layer)]

    def example(self) -> tuple[Any, ...]:
        return torch.tensor([[1, 2]]), [torch.from_numpy(x) for x in self.empty_past(3)]

    def dynamic_shapes(self) -> tuple[Any, ...]:
        new, seen = torch.export.Dim("new", min=1, max=512), torch.export.Dim("seen", max=512)
        return {1: new}, [{2: seen}] * len(self.empty_past())


def generate(
    step: Callable[..., Any], past: Sequence[Any], prompt: list[int], count: int
) -> list[int]:
    """`step` takes the tokens and then each tensor of the past."""
    tokens: list[int] = []
    while len(tokens) < count:
        logits, *past = step(np.array([tokens[-1:] or prompt]), *past)
        tokens.append(int(logits.argmax()))
    return tokens


def generate_in_pytorch(model: Any, prompt: list[int], count: int) -> list[int]:
    settings = transformers.GenerationConfig(
        max_new_tokens=count, do_sample=False, eos_token_id=-1, pad_token_id=0
    )
    ids = torch.tensor([prompt])
    return list(
        model.generate(ids, settings, attention_mask=torch.ones_like(ids))[
            0, len(prompt) :
        ].tolist()
    )


def decoding(bench: Bench) -> None:
    """greedy decoding of distilgpt2 against ONNX Runtime, with a new length for every token"""
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
    step = Step(model).eval()
    subject = float_models.export(
        step, step.example(), bench.folder / "decode", step.dynamic_shapes()
    )
    prompt = list(range(1000, 1008))

    def complete(run: runtimes.Runner) -> list[int]:
        def call(*arrays: object) -> object:
            return run(dict(zip(subject.inputs, arrays, strict=True)))  # type: ignore[arg-type]

        return generate(call, step.empty_past(), prompt, _NEW_TOKENS)

    # More lengths than nnhal keeps prepared, so it meets each as a new one in every round.
    runners = {
        "nnhal": runtimes.nnhal(subject.nnhal, bench.threads),
        "onnxruntime": runtimes.onnxruntime(subject.onnx, bench.threads),
    }
    torch.set_num_threads(bench.threads)
    expected = generate_in_pytorch(model, prompt, _NEW_TOKENS)
    if any(complete(run) != expected for run in runners.values()) or len(set(expected)) < 2:
        raise SystemExit("decoding gave other tokens than PyTorch does, or only one token")
    jobs = {key: partial(complete, run) for key, run in runners.items()}
    times = interleaved(jobs, max(bench.rounds // 2, 1))
    ours, peer = (times[key].p10 / _NEW_TOKENS for key in runners)
    row = {"model": "distilgpt2", "nnhal, ms": ours, "onnxruntime, ms": peer}
    bench.show("decoding, for each token", [row | {"nnhal / onnxruntime": ours / peer}])
