"""The files that Keras 3 writes. It loads them, once they are known to hold no code."""

import io
import json
import re
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

from nnhal import Error, InvalidModelError, Model, UnsupportedError
from nnhal.adapter import Refusals, Request, limits
from nnhal_tensorflow.formats import label
from nnhal_tensorflow.keras2.layers import CODE_REFUSED
from nnhal_tensorflow.sources import hdf5_probe, live

WAY_OUT = (
    "If you trust the file, load it with Keras and convert the loaded model, or export that as a "
    "SavedModel. Layers of your own must be registered with Keras before the file is converted."
)

_DESCRIBING = ("config.json", "metadata.json")
_LOADERS = ("FlaxLayer", "JaxLayer", "TFSMLayer", "TorchModuleWrapper")
_FUNCTION_MODULES = re.compile(r"builtins|keras(\.src)?\.(activations|losses|metrics|ops)(\.\w+)*")


@contextmanager
def reading(source: Path | bytes) -> Iterator[None]:
    """Keras and the libraries under it answer a bad file with errors of any kind."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise InvalidModelError(
            f"{label(source)} is truncated, damaged, or not a Keras model: {error!s:.400}"
        ) from error


def require_sound_hdf5(content: Path | bytes, source: Path | bytes) -> None:
    """`content` is `source`, or a part of it."""
    with tempfile.NamedTemporaryFile() as copy:
        path = content if isinstance(content, Path) else Path(copy.name)
        if isinstance(content, bytes):
            path.write_bytes(content)
        most = limits.FOLDING.most + limits.FOLDING_PER_STORED * path.stat().st_size
        if problem := hdf5_probe.problem_with(path, most):
            raise InvalidModelError(f"{label(source)} is truncated or damaged: {problem:.400}")


def convert(request: Request) -> Model:
    request.forbid("a Keras file", "signature", "inputs", "outputs")
    source = request.source
    with reading(source):
        if isinstance(source, Path) and source.is_dir():
            config, metadata = ((source / name).read_bytes() for name in _DESCRIBING)
            for weights in source.glob("*.weights.h5"):
                require_sound_hdf5(weights, source)
        else:
            with zipfile.ZipFile(
                source if isinstance(source, Path) else io.BytesIO(source)
            ) as file:
                unpacked = sum(member.file_size for member in file.infolist())
                packed = source.stat().st_size if isinstance(source, Path) else len(source)
                limits.FOLDING.check(unpacked, label(source), limits.FOLDING_PER_STORED * packed)
                config, metadata = map(file.read, _DESCRIBING)
                for name in file.namelist():
                    if name.endswith(".weights.h5"):
                        require_sound_hdf5(file.read(name), source)
        description, old = json.loads(config), json.loads(metadata)["keras_version"][:2] == "2."
    too_old = UnsupportedError(
        f"{label(source)} is an archive from Keras 2 that Keras 3 does not read rightly. "
        "Save the model as a .h5 file or as a SavedModel."
    )
    # Keras 3 gave this name to a line of another slope.
    if old and b'"hard_sigmoid"' in config:
        raise too_old
    try:
        return convert_file(request, description, ".keras")
    except (InvalidModelError, UnsupportedError) as error:
        if old:
            raise UnsupportedError(f"{too_old} {error}") from error
        raise


def convert_file(request: Request, description: Any, suffix: str) -> Model:
    """`description` is the file's configuration, and `suffix` the one that Keras knows it by."""
    source, refusals = request.source, Refusals()
    with reading(source), tempfile.TemporaryDirectory() as folder:
        _vet({**description, "compile_config": None}, "the model", refusals)
        refusals.check(WAY_OUT)
        path = source
        if not (isinstance(source, Path) and (source.suffix == suffix or source.is_dir())):
            path = Path(folder, "model" + suffix)
            path.write_bytes(source if isinstance(source, bytes) else source.read_bytes())
        model = keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    return live.convert(replace(request, source=model))


def _vet(entry: Any, layer: str, refusals: Refusals) -> None:
    """Keras's own safe mode can be switched off for a whole process, and imports some packages."""
    if isinstance(entry, Mapping):
        config = entry.get("config")
        layer = str(config.get("name", layer)) if isinstance(config, Mapping) else layer
        if isinstance(entry.get("class_name"), str) and (reason := _objection(entry)):
            kind = entry["class_name"]
            refusals.add("Lambda" if kind == "__lambda__" else kind, layer, reason)
        entry = [*entry.values()]
    for item in entry if isinstance(entry, list) else ():
        _vet(item, layer, refusals)


def _objection(entry: Mapping[str, Any]) -> str | None:
    kind, config, module = entry["class_name"], entry.get("config"), entry.get("module", "keras")
    packed_code = isinstance(config, Mapping) and isinstance(config.get("function"), list)
    if kind == "__lambda__" or kind in _LOADERS or packed_code:
        return CODE_REFUSED
    if isinstance(config, Mapping) and isinstance(config.get("vocabulary"), str):
        return "its vocabulary is a file outside the model"
    name = config if kind == "function" else entry.get("registered_name") or kind
    if isinstance(name, str) and keras.saving.get_registered_object(name):
        return None
    if kind == "function" and not _FUNCTION_MODULES.fullmatch(str(module)):
        return f"the function '{name}' is not one of Keras's operations, and is not registered"
    if kind != "function" and str(module).partition(".")[0] != "keras":
        return "the class is not one of Keras's, and is not registered"
    return None
