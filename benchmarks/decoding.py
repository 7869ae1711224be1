"""Text generation, one token at a time."""

from functools import partial

import torch
import transformers

from benchmarks import float_models, runtimes
from benchmarks.bench import Bench
from benchmarks.timing import interleaved
from examples import decode

_NEW_TOKENS = 64


def decoding(bench: Bench) -> None:
    """greedy decoding of distilgpt2 against ONNX Runtime, with a new length for every token"""
    model = transformers.AutoModelForCausalLM.from_pretrained(decode.MODEL).eval()
    step = decode.Step(model).eval()
    subject = float_models.export(
        step, step.example(), bench.folder / "decode", step.dynamic_shapes()
    )
    prompt = list(range(1000, 1008))

    def generate(run: runtimes.Runner) -> list[int]:
        def call(*arrays: object) -> object:
            return run(dict(zip(subject.inputs, arrays, strict=True)))  # type: ignore[arg-type]

        return decode.generate(call, step.empty_past(), prompt, _NEW_TOKENS)

    # More lengths than nnhal keeps prepared, so it meets each as a new one in every round.
    runners = {
        "nnhal": runtimes.nnhal(subject.nnhal, bench.threads),
        "onnxruntime": runtimes.onnxruntime(subject.onnx, bench.threads),
    }
    torch.set_num_threads(bench.threads)
    expected = decode.generate_in_pytorch(model, prompt, _NEW_TOKENS)
    if any(generate(run) != expected for run in runners.values()) or len(set(expected)) < 2:
        raise SystemExit("decoding gave other tokens than PyTorch does, or only one token")
    jobs = {key: partial(generate, run) for key, run in runners.items()}
    times = interleaved(jobs, max(bench.rounds // 2, 1))
    ours, peer = (times[key].p10 / _NEW_TOKENS for key in runners)
    row = {"model": "distilgpt2", "nnhal, ms": ours, "onnxruntime, ms": peer}
    bench.show("decoding, for each token", [row | {"nnhal / onnxruntime": ours / peer}])
