"""What timer.c does, for onnxruntime-genai."""

import json
import re
import sys
import time
from pathlib import Path

import onnxruntime_genai as genai


def main() -> None:
    path, (threads, capacity, *pairs) = sys.argv[1], map(int, sys.argv[2:])
    start = time.perf_counter()
    config = genai.Config(path)
    session = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = genai.Model(config)
    settings = genai.GeneratorParams(model)
    settings.set_search_options(max_length=capacity, min_length=capacity, do_sample=False)
    generator = genai.Generator(model, settings)
    for prompt, new in zip(pairs[::2], pairs[1::2], strict=True):
        generator.append_tokens([1000 + i % 61 * 37 for i in range(prompt)])
        generator.generate_next_token()
        fed = time.perf_counter()
        for _ in range(new):
            generator.generate_next_token()
        result = {"prompt": fed - start, "decoding": time.perf_counter() - fed}
        peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        tokens = generator.get_sequence(0)[prompt:].tolist()
        print(json.dumps(result | {"peak_kb": int(peak), "tokens": tokens}))
        generator.rewind_to(0)
        start = time.perf_counter()


if __name__ == "__main__":
    main()
