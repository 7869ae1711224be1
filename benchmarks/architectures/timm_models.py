"""timm's families: a variant of modest size, with most of its repeated blocks left out."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.architectures import samples
from benchmarks.architectures.samples import Candidate, Random, Scale

PACKAGES = Path(__file__).parents[2] / "build" / "timm"
_VARIANTS_TRIED = 8


@cache
def library() -> Any:
    """timm imports torchvision, whose wheel loads its operators only beside PyTorch for CUDA.

    timm calls none of them, so it is enough to declare those that the import asks for. The two
    packages have a folder of their own, since `transformers` imports any torchvision that it finds.
    """
    import transformers

    if not PACKAGES.exists():
        raise SystemExit("timm is not installed: run `make build/timm`")
    transformers.utils.is_torchvision_available()  # It remembers the answer.
    for name in ("nms", "qnms"):
        torch.library.define(f"torchvision::{name}", "(Tensor a, Tensor b, float c) -> Tensor")
    sys.path.append(str(PACKAGES))
    import timm

    return timm


def families(random: Random) -> list[str]:
    names = [name for name in library().list_modules() if library().list_models(module=name)]
    return list(map(str, random.permutation(names)))


def candidates(family: str, random: Random, scale: Scale) -> Iterator[Candidate]:
    name = _variant(family, random)
    settings = library().get_pretrained_cfg(name)
    native = settings.input_size[1:] if settings else (224, 224)
    sizes = samples.picture_sizes(random, scale)
    if settings and settings.fixed_input_size:
        side = sizes[1][0]
        builds = [({"img_size": side}, [(side, side)]), ({}, [native])]
    else:
        builds = [({}, [*sizes, native])]
    for arguments, accepted in builds:
        build = partial(library().create_model, name, **arguments)
        try:
            model = build().eval()
        except (AssertionError, RuntimeError, TypeError, ValueError):
            continue
        for size in accepted:
            try:
                _shorten(model, size, scale)
            except (AssertionError, RuntimeError, ValueError):
                continue
            yield Candidate(name, model, partial(_inputs, size))
            # The code of some families counts on each block.
            yield Candidate(name, build().eval(), partial(_inputs, size))
            break


def _inputs(size: tuple[int, int], random: Random, batch: int) -> tuple[Any, ...]:
    return (samples.images(random, batch, size),)


def _variant(family: str, random: Random) -> str:
    """The first that is small enough, or else the smallest."""
    counts = {}
    for name in map(str, random.permutation(library().list_models(module=family))):
        counts[name] = samples.parameter_count(partial(library().create_model, name))
        if counts[name] <= samples.MOST_PARAMETERS / 2 or len(counts) == _VARIANTS_TRIED:
            break
    return min(counts, key=counts.__getitem__)


def _shorten(model: Any, size: tuple[int, int], scale: Scale) -> None:
    """Removes the blocks that keep their input's shape, once enough of their kind have run."""
    lists = [part for part in model.modules() if isinstance(part, nn.Sequential | nn.ModuleList)]
    seen: Counter[object] = Counter()
    surplus = set()

    def observe(block: Any, arguments: tuple[Any, ...], result: Any) -> None:
        if arguments and torch.is_tensor(result) and result.shape == _shape(arguments[0]):
            seen[kind := (_kind(block), scale.every_stage and result.shape)] += 1
            if seen[kind] > scale.repeats:
                surplus.add(block)

    with ExitStack() as hooks, torch.no_grad():
        for block in (block for blocks in lists for block in blocks if _is_block(block)):
            hooks.enter_context(block.register_forward_hook(observe))
        model(torch.zeros(1, 3, *size))
    for blocks in lists:
        for index in reversed([index for index, block in enumerate(blocks) if block in surplus]):
            del blocks[index]


def _shape(argument: Any) -> Any:
    return getattr(argument, "shape", None)


def _is_block(part: Any) -> bool:
    return part is not None and sum(weights.ndim > 1 for weights in part.parameters()) > 1


def _kind(block: Any) -> str:
    """Its layers with their windows and flags, but not their widths or rates of dropout."""
    return repr(
        [
            (type(layer), [x for x in vars(layer).values() if isinstance(x, bool | str | tuple)])
            for layer in block.modules()
            if not re.search("Drop|Identity|Norm", type(layer).__name__)
        ]
    )
