"""What is done with each fuzzed input. Anything that these functions raise is a finding."""

import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

import nnhal
from fuzz import containers, conversation, formats
from fuzz.formats import Mutator
from fuzz.seeds import entries
from nnhal.compiler.tuning.samples import draw
from nnhal.graph import dims, limits
from nnhal.graph.sizing import typical_sizes
from nnhal.model.model import network_of
from nnhal.ops.work import reference_cost

_OPTIONS = nnhal.Options(devices=["cpu"], threads=1)
_MOST_COST = _MOST_RUN_BYTES = 1 << 22
_RUN_LIMIT = limits.Limit(_MOST_RUN_BYTES, "bytes")
_DEADLINE = 0.2


def lower_limits() -> None:
    """Work that a limit bounds then ends at once, and whatever takes long escapes all limits."""
    limits.OPERATORS.most, limits.ENTRIES.most, limits.FOLDING.most = 2000, 1000, 1 << 21


@contextmanager
def _typed_errors(*accidents: type[Exception]) -> Iterator[None]:
    """Lets nnhal's errors pass, unless they only dress up one of `accidents`."""
    try:
        yield
    except nnhal.Error as error:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, accidents):
                raise cause from None
            cause = cause.__cause__ or cause.__context__


def _run(compiled: nnhal.CompiledModel, model: nnhal.Model) -> None:
    """A model may ask for any amount of work in a run, so only cheap ones get one."""
    graph = network_of(model).graph
    for size in (1, 3) if graph.symbols else (1,):
        sizes = typical_sizes({s for n in graph.walk() for s in (*n.symbols, *n.op.binds)}, size)
        sizes |= typical_sizes(graph.symbols, size)
        if sum(reference_cost(node, sizes) for node in graph.walk()) > _MOST_COST:
            return
        with suppress(nnhal.Error):
            dice = np.random.default_rng(size)
            types = [x.type.with_shape(dims.static(x.shape, sizes)) for x in graph.inputs]
            if all(math.prod(tensor.static_shape) < _MOST_RUN_BYTES for tensor in types):
                inputs = {x.name: draw(t, dice) for x, t in zip(model.inputs, types, strict=False)}
                compiled.run(inputs, deadline=_DEADLINE)


def _compile(model: nnhal.Model, options: nnhal.Options) -> nnhal.CompiledModel:
    """Its program then refuses the sizes at which a run would take much memory."""
    with mock.patch("nnhal.program.tables.limits", SimpleNamespace(TENSOR_BYTES=_RUN_LIMIT)):
        return nnhal.compile(model, options=options)


def _model_file(folder: Path, suffix: str) -> Callable[[bytes], None]:
    def attempt(data: bytes) -> None:
        path = folder / f"model{suffix}"
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        # Running out of memory before any run shows an allocation that no limit bounds.
        with _typed_errors(MemoryError):
            model = nnhal.convert(path)
            with _compile(model, _OPTIONS) as compiled:
                _run(compiled, model)
                str(compiled.report)

    return attempt


def _cache(folder: Path) -> Callable[[bytes], None]:
    """An input's first byte picks the entry that the rest of it replaces."""
    originals = entries.fill(folder / "sound")

    def attempt(data: bytes) -> None:
        model, entry = originals[data[0] % len(originals) if data else 0]
        shutil.rmtree(cache := folder / "cache", ignore_errors=True)
        shutil.copytree(entry.parent, cache)
        (cache / entry.name).write_bytes(containers.with_key_of(entry.read_bytes(), data[1:]))
        with (
            _typed_errors(MemoryError),
            _compile(model, entries.options(cache)) as compiled,
        ):
            _run(compiled, model)
            str(compiled.report)

    return attempt


def _replies(data: bytes) -> None:
    with _typed_errors(LookupError, ValueError, TypeError, AttributeError, MemoryError):
        conversation.attempt(data)


def target(name: str, folder: Path) -> tuple[Callable[[bytes], None], Mutator]:
    """What tries an input, with `folder` for its files, and what mutates one."""
    if name == "replies":
        return _replies, lambda data, dice, mutate: mutate(data)
    if name == "cache":
        return _cache(folder), lambda data, *tools: data[:1] + containers.mutate(data[1:], *tools)
    mutators = {
        "nnhal": containers.mutate,
        "onnx": formats.onnx,
        "tflite": formats.tflite,
        "mindir": formats.mindir,
    }
    return _model_file(folder, f".{name}"), mutators[name]
