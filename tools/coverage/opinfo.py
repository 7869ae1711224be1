"""Runs PyTorch's OpInfo samples through nnhal, and writes `docs/coverage-pytorch.md`."""

import argparse
import contextlib
import io
import json
import logging
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import nnhal

PAGE = Path(__file__).parents[2] / "docs" / "coverage-pytorch.md"
LEAST_SHARE = 0.96
RELATIVE, ABSOLUTE = 1e-4, 1e-5
# Exporting has a fixed cost, which samples share by going into one module.
_SAMPLES_PER_MODULE = 24

Status = Literal["passed", "refused", "failed", "not captured", "out of scope"]


@dataclass(frozen=True)
class Outcome:
    status: Status
    samples: int
    detail: str = ""
    on_cpu: bool = False


class Calls(torch.nn.Module):  # type: ignore[misc]
    """Calls an operator on several samples. Their tensors are the module's inputs."""

    def __init__(self, entry: Any, samples: Sequence[Any]) -> None:
        super().__init__()
        flat = pytree.tree_flatten([(s.input, s.args, s.kwargs) for s in samples])

        def call(tensors: Sequence[torch.Tensor]) -> list[Any]:
            given = iter(tensors)
            filled = [next(given) if isinstance(x, torch.Tensor) else x for x in flat[0]]
            calls = pytree.tree_unflatten(filled, flat[1])
            return [entry.op(first, *args, **kwargs) for first, args, kwargs in calls]

        # Closures keep the samples from being taken for the module's attributes.
        self.call = call
        self.inputs: Callable[[], tuple[torch.Tensor, ...]] = lambda: tuple(
            _copy(x) for x in flat[0] if isinstance(x, torch.Tensor)
        )

    def forward(self, *tensors: torch.Tensor) -> list[Any]:
        return self.call(tensors)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    dense = tensor.layout == torch.strided
    return tensor.detach().clone(memory_format=torch.contiguous_format) if dense else tensor


class _Draws(TorchDispatchMode):  # type: ignore[misc]
    """Notices random numbers being drawn, also where an entry resets the seed afterwards."""

    seen = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs or {})
        before = torch.get_rng_state()
        result = op(*args, **kwargs or {})
        self.seen |= not torch.equal(before, torch.get_rng_state())
        return result


def entries() -> dict[str, Any]:
    from torch.testing._internal.common_methods_invocations import op_db

    return {
        entry.full_name: entry
        for entry in op_db
        if torch.float32 in entry.supported_dtypes("cpu")
        and not entry.name.startswith(("linalg.", "fft.", "special."))
    }


def _out_of_scope(entry: Any, calls: Calls) -> str:
    if entry.name.startswith("jiterator"):
        return "needs CUDA"
    if entry.variant_test_name == "partial_views":
        return "reads memory outside its input"
    with _Draws() as draws:
        results = calls(*calls.inputs())
    tensors = [x for x in pytree.tree_leaves((calls.inputs(), results)) if torch.is_tensor(x)]
    reasons = {
        "not deterministic": draws.seen or entry.has_nondeterministic_output,
        "sparse": any(x.layout != torch.strided for x in tensors),
        "complex": any(x.is_complex() for x in tensors),
    }
    return next((reason for reason, applies in reasons.items() if applies), "")


def compare(actual: Any, expected: Any) -> None:
    for got, wanted in zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True):
        if isinstance(wanted, torch.Tensor):
            magnitude = float(torch.cat([wanted[wanted.isfinite()], torch.ones(1)]).abs().max())
            torch.testing.assert_close(
                torch.as_tensor(got),
                wanted,
                rtol=RELATIVE * wanted.is_floating_point(),
                atol=ABSOLUTE * magnitude * wanted.is_floating_point(),
                equal_nan=True,
            )
        else:
            assert got == wanted, f"gives {got}, not {wanted}"


def _exports(calls: Calls) -> bool:
    try:
        torch.export.export(calls, calls.inputs())
    except Exception:
        return False
    return True


def _attempt(entry: Any, samples: Sequence[Any], options: nnhal.Options) -> Outcome:
    calls = Calls(entry, samples)
    try:
        with nnhal.compile(calls, calls.inputs(), options=options) as compiled:
            compare(compiled(*calls.inputs()), calls(*calls.inputs()))
            devices = {partition.device for partition in compiled.report.partitions}
    except nnhal.UnsupportedError as error:
        lines = str(error).splitlines()
        if lines[0].startswith("torch.export cannot trace") and not _exports(calls):
            return Outcome("not captured", len(samples))
        reason = re.sub(r" \([^()]*\):", ":", lines[min(1, len(lines) - 1)].strip(), count=1)
        return Outcome("refused", len(samples), reason)
    except Exception as error:
        return Outcome("failed", len(samples), f"{type(error).__name__}: {error}")
    return Outcome("passed", len(samples), on_cpu=all(name.startswith("cpu") for name in devices))


def _attempts(entry: Any, samples: Sequence[Any], options: nnhal.Options) -> list[Outcome]:
    """One refused sample must not hide a wrong answer to another, so a refused group is split."""
    outcome = _attempt(entry, samples, options)
    if outcome.status in ("passed", "failed") or len(samples) == 1:
        return [outcome]
    return [_attempt(entry, [sample], options) for sample in samples]


def run(entry: Any, options: nnhal.Options, most: int | None = None) -> Outcome:
    """With `most`, only that many samples are tried, evenly spread."""
    torch.manual_seed(0)
    samples = list(entry.sample_inputs("cpu", torch.float32, set_seed=False))
    samples = samples[:: -(-len(samples) // most)] if most and samples else samples
    if reason := _out_of_scope(entry, Calls(entry, samples)) if samples else "no samples":
        return Outcome("out of scope", len(samples), reason)
    outcomes = [
        outcome
        for start in range(0, len(samples), _SAMPLES_PER_MODULE)
        for outcome in _attempts(entry, samples[start : start + _SAMPLES_PER_MODULE], options)
    ]
    for status in ("failed", "not captured", "refused"):
        if worst := next((outcome for outcome in outcomes if outcome.status == status), None):
            return Outcome(worst.status, len(samples), worst.detail)
    return Outcome("passed", len(samples), on_cpu=all(outcome.on_cpu for outcome in outcomes))


def share(outcomes: dict[str, Outcome]) -> float:
    counts = Counter(outcome.status for outcome in outcomes.values())
    return counts["passed"] / max(counts["passed"] + counts["refused"] + counts["failed"], 1)


def page(outcomes: dict[str, Outcome]) -> str:
    def having(status: Status) -> dict[str, Outcome]:
        return {name: x for name, x in sorted(outcomes.items()) if x.status == status}

    def row(title: str, group: dict[str, Outcome]) -> str:
        return f"| {title} | {len(group)} | {sum(x.samples for x in group.values())} |"

    def listed(group: dict[str, Outcome]) -> str:
        return ", ".join(f"`{name}`" for name in group)

    passed = having("passed")
    on_cpu = {name: outcome for name, outcome in passed.items() if outcome.on_cpu}
    short = having("failed") | having("refused")
    return f"""\
# PyTorch coverage

Generated by `python -m tools.coverage.opinfo`. Do not edit.

These are the float32 OpInfo entries of torch {torch.__version__}, without `linalg`, `fft` and
`special`. Every sample is compiled with default options, its tensors as the model's inputs, and
compared with PyTorch: shapes, element types and integers exactly, and each float within
{RELATIVE} of itself plus {ABSOLUTE} of the result's largest magnitude, or of 1 if that is more.
An entry passes if all of its samples do. *Failed* is a wrong answer, or any error other than a
refusal.

**{share(outcomes):.1%}** of the deterministic, dense, real-valued entries that `torch.export` can
capture pass.

| outcome | entries | samples |
|---|--:|--:|
{row("passed", passed)}
{row("of those, with nothing left to `reference`", on_cpu)}
{row("refused", having("refused"))}
{row("failed", having("failed"))}
{row("not counted: `torch.export` cannot capture some sample", having("not captured"))}
{row("not counted: random, uninitialised, not dense, complex or CUDA only", having("out of scope"))}

## Not passed

| entry | outcome | reason |
|---|---|---|
{chr(10).join(f"| `{n}` | {x.status} | {' '.join(x.detail.split())} |" for n, x in short.items())}

## Passed

{listed(passed)}

## Not captured

{listed(having("not captured"))}

## Out of scope

{listed(having("out of scope"))}
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", help="only the entries that match this expression")
    parser.add_argument("--samples", type=int, help="at most this many samples of each entry")
    parser.add_argument("--device", help="instead of the default placement")
    parser.add_argument("--resume", type=Path, help="keeps outcomes; what passed is not run again")
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    options = nnhal.Options(devices=flags.device and [flags.device])
    kept = json.loads(flags.resume.read_text()) if flags.resume and flags.resume.exists() else {}
    outcomes = {name: Outcome(**fields) for name, fields in kept.items()}
    for name, entry in entries().items():
        settled = name in outcomes and outcomes[name].status not in ("refused", "failed")
        if not settled and re.search(flags.pattern or "", name):
            # A failed export prints the graph so far.
            with contextlib.redirect_stderr(io.StringIO()):
                outcome = outcomes[name] = run(entry, options, flags.samples)
            if outcome.status in ("refused", "failed"):
                print(
                    f"{outcome.status} {name}: {' '.join(outcome.detail.split()):.300}", flush=True
                )
            if flags.resume:
                flags.resume.write_text(json.dumps({n: asdict(x) for n, x in outcomes.items()}))
    counts = Counter(outcome.status for outcome in outcomes.values())
    print(f"{dict(counts)}: {share(outcomes):.1%} pass")
    if flags.pattern or flags.samples or flags.device:
        return int(counts["failed"] > 0)
    PAGE.write_text(page(outcomes))
    return int(counts["failed"] > 0 or share(outcomes) < LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
