"""The `nnhal generate` command."""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

import nnhal
import nnhal_transformers
from nnhal_transformers.folder import is_saved


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got '{text}'")
    return int(text)


def _temperature(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"expected a number from 0 up, got '{text}'")
    return float(text)


class GenerateCommand:
    help = "stream a language model's text, and print its rates"

    def configure(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("model", metavar="NAME_OR_FOLDER", help="of a Hugging Face model, or from --save")
        add("--prompt", required=True, metavar="TEXT")
        add("--raw", action="store_true", help="continue the text, with no chat template")
        add("--max-new-tokens", type=_count, default=128, metavar="N", help="default: 128")
        add("--temperature", type=_temperature, default=0, metavar="T", help="default: 0, greedy")
        add("--seed", type=int, metavar="N", help="for a temperature above 0")
        add("--weights", choices=["int4", "int8"], help="default: as they are stored")
        add("--device", action="append", metavar="NAME", help="in order of preference; repeatable")
        add("--json", action="store_true", help="print the text and the rates as JSON, at the end")
        add("--threads", type=_count, metavar="N")
        add("--save", type=Path, metavar="FOLDER", help="keep the model and its tokenizer there")

    def run(self, args: argparse.Namespace) -> int:
        try:
            import torch
            import transformers
        except ModuleNotFoundError as error:
            raise nnhal.UnsupportedError(
                f"this needs the package '{error.name}'; install nnhal's extra [transformers]"
            ) from error
        transformers.logging.disable_progress_bar()
        model, tokenizer = _open(args)
        if args.save:
            model.save(args.save)
            tokenizer.save_pretrained(args.save)
        if args.seed is not None:
            torch.manual_seed(args.seed % 2**64)
        ids = _encode(tokenizer, args.prompt, args.raw)
        times, pieces = [], []

        class Streamer(transformers.TextStreamer):  # type: ignore[misc]
            def put(self, value: Any) -> None:
                times.append(time.perf_counter())
                super().put(value)

            def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
                pieces.append(text)
                if not args.json:
                    super().on_finalized_text(text, stream_end)

        count, longest = args.max_new_tokens, model.new_cache().get_max_length()
        if longest > 0:
            count = min(
                count, max(longest - ids.shape[1] * (not model.config.is_encoder_decoder), 1)
            )
        sampling = {"temperature": args.temperature} if args.temperature else {}
        start = time.perf_counter()
        model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            streamer=Streamer(tokenizer, skip_prompt=True, skip_special_tokens=True),
            max_new_tokens=count,
            num_beams=1,
            do_sample=bool(sampling),
            **sampling,
        )
        # The streamer gets the prompt first, and then the token that the prompt has given.
        phases = {"prompt": (ids.shape[1], times[1] - start)}
        if len(times) > 2:
            phases["decoding"] = (len(times) - 2, times[-1] - times[1])
        _show("".join(pieces), phases, args.json)
        return 0


def _show(text: str, phases: dict[str, tuple[int, float]], as_json: bool) -> None:
    """Each phase has its tokens and its seconds."""
    if as_json:
        rates = {k: {"tokens": n, "tokens_per_second": n / s} for k, (n, s) in phases.items()}
        print(json.dumps({"text": text, **rates}))
        return
    for name, (count, seconds) in phases.items():
        rate = f"{count} token{'s' * (count != 1)}, {count / seconds:.1f} tokens/s"
        print(f"{name}: {rate}", file=sys.stderr)


def _open(args: argparse.Namespace) -> tuple[Any, Any]:
    import transformers

    options, folder = nnhal.Options(devices=args.device, threads=args.threads), Path(args.model)
    if is_saved(folder):
        if args.weights:
            raise nnhal.InvalidArgumentError(f"{folder} is compiled already; leave out --weights")
        model = nnhal_transformers.load(folder, options=options)
        source = folder if (folder / "tokenizer_config.json").exists() else model.name_or_path
        tokenizer = _read(transformers.AutoTokenizer, source)
    else:
        paired = _read(transformers.AutoConfig, args.model).is_encoder_decoder
        kind = transformers.AutoModelForSeq2SeqLM if paired else transformers.AutoModelForCausalLM
        tokenizer, model = _read(transformers.AutoTokenizer, args.model), _read(kind, args.model)
        model = nnhal_transformers.compile(model, weights=args.weights, options=options)
    if not hasattr(model, "new_cache") or model.main_input_name != "input_ids":
        raise nnhal.InvalidArgumentError(f"{args.model} does not make text from text")
    return model, tokenizer


def _read(kind: Any, source: str | Path) -> Any:
    try:
        return kind.from_pretrained(source, trust_remote_code=False)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise nnhal.InvalidModelError(f"{kind.__name__} cannot read '{source}': {cause}") from error


def _encode(tokenizer: Any, prompt: str, raw: bool) -> Any:
    try:
        prompt.encode()
    except UnicodeError:
        raise nnhal.InvalidArgumentError("the prompt is not valid UTF-8") from None
    if tokenizer.chat_template and not raw:
        turn = [{"role": "user", "content": prompt}]
        found = tokenizer.apply_chat_template(turn, add_generation_prompt=True, return_tensors="pt")
    else:
        found = tokenizer(prompt, return_tensors="pt")
    if not found["input_ids"].numel():
        raise nnhal.InvalidArgumentError("the prompt is empty")
    return found["input_ids"]
