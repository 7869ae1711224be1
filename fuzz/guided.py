"""The process in which atheris drives one Python target: `python -m fuzz.guided TARGET FLAGS`."""

import hashlib
import pkgutil
import random
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NoReturn

import atheris

_MOST_SECONDS = 10
_MOST_BYTES = 6 << 30
_ADAPTERS = {
    "onnx": "nnhal_onnx.conversion",
    "tflite": "nnhal_tflite",
    "mindir": "nnhal_mindspore.stored",
}
# What a target's input does not reach, and so need not be instrumented.
_BESIDE_FILES = ["nnhal.ops.cases", "nnhal.driver", "nnhal.runtime", "nnhal.compiler.tuning"]
_BESIDE_REPLIES = [
    f"{package}.{module.name}"
    for package in ("nnhal", "nnhal.driver")
    for module in pkgutil.iter_modules(
        [Path(__file__).parents[1].joinpath("hal", *package.split("."))]
    )
    if module.name not in ("driver", "remote")
]


class Endless(BaseException):
    """No `except Exception` on the way can turn this into a typed error."""


def _give_up(*_: object) -> NoReturn:
    raise Endless(f"one input took {_MOST_SECONDS} s of processor time")


class _Sources:
    """Finds packages in this checkout. Atheris skips what an editable install's loader gives."""

    def __init__(self, packages: list[str]) -> None:
        self._packages = packages

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._packages:
            return None
        roots = [str(Path(__file__).parent.parent / root) for root in ("hal", "adapters")]
        return PathFinder.find_spec(name, path or roots)


class _Recorder:
    """Keeps one input for each place that fails, so that fuzzing goes on after a finding."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def record(self, error: BaseException, data: bytes) -> None:
        places = [f"{f.filename}:{f.lineno}" for f in traceback.extract_tb(error.__traceback__)]
        kind = f"{type(error).__name__} at {places[-1]}: {error!s:.200}"
        where = hashlib.sha1(str(places[-3:]).encode(), usedforsecurity=False).hexdigest()
        path = self._folder / f"{type(error).__name__}-{where[:8]}"
        if not path.exists():
            path.write_bytes(data)
            print(f"finding: {path.name}: {kind}", file=sys.stderr)
            traceback.print_exception(error)


def main(name: str, flags: list[str]) -> None:
    prefixes = [flag.partition("=")[2] for flag in flags if flag.startswith("-artifact_prefix=")]
    # With nowhere to keep findings, this replays an input.
    recorder = _Recorder(Path(prefixes[0])) if prefixes else None
    if recorder:
        adapter = _ADAPTERS.get(name, "nnhal")
        packages = ["nnhal", adapter.partition(".")[0]]
        sys.meta_path.insert(0, _Sources(packages))
        with atheris.instrument_imports(
            include=packages,
            exclude=_BESIDE_REPLIES if name == "replies" else _BESIDE_FILES,
            enable_loader_override=False,
        ):
            import_module(adapter)
    from fuzz import targets

    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    signal.signal(signal.SIGVTALRM, _give_up)
    targets.lower_limits()
    scratch = tempfile.TemporaryDirectory(dir=Path(prefixes[0]).parent if prefixes else None)
    attempt, vary = targets.target(name, Path(scratch.name))

    def test(data: bytes) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_SECONDS)
        try:
            attempt(data)
        except (Exception, Endless) as error:
            if recorder is None:
                raise
            recorder.record(error, data)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        return vary(data, random.Random(seed), lambda part: atheris.Mutate(part, most))[:most]

    atheris.Setup([sys.argv[0], *flags], test, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
