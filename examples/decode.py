"""Greedy decoding with a key-value cache: `python examples/decode.py "A prompt"`.

The model is compiled once, with symbolic lengths, and meets a longer past on every call.
"""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers

import nnhal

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


def main(text: str = "A hardware abstraction layer is", count: int = 40) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
    step, prompt = Step(model).eval(), tokenizer.encode(text)
    options = nnhal.Options(devices=["cpu"], fallback=False)
    compiled = nnhal.compile(
        step, step.example(), dynamic_shapes=step.dynamic_shapes(), options=options
    )
    start = time.perf_counter()
    tokens = generate(
        lambda new, *past: compiled(new, list(past)), step.empty_past(), prompt, count
    )
    seconds = time.perf_counter() - start
    print(tokenizer.decode(prompt + tokens).strip())
    if tokens != generate_in_pytorch(model, prompt, count):
        raise SystemExit("PyTorch gives other tokens")
    print(f"\nThe same {count} tokens as PyTorch, in {seconds / count * 1e3:.1f} ms each.")


if __name__ == "__main__":
    main(*sys.argv[1:2])  # type: ignore[arg-type]
