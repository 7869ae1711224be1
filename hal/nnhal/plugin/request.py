"""What a plugin asks of Python. `hal/runtime/plugin/plugin.h` describes its callbacks."""

import ctypes
import functools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnhal.driver.abi import get_prefix
from nnhal.errors import Error
from nnhal.graph.types import Array
from nnhal.plugin.settings import read_settings

_TEXT, _NODES = ctypes.c_char_p, (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32)
_OFFER = ctypes.CFUNCTYPE(_TEXT, *_NODES, _TEXT, _TEXT)
_PREVIEW = ctypes.CFUNCTYPE(_TEXT, *_NODES)
_LOAD_DRIVERS = ctypes.CFUNCTYPE(ctypes.c_int32, _TEXT)


def library_path(name: str) -> str:
    return str(Path(get_prefix(), "lib", f"libnnhal_{name}.so"))


def decoded(text: str) -> str:
    """A plugin writes one character for each byte."""
    return text.encode("latin-1").decode(errors="replace")


def viewed(address: int, size: int) -> Array:
    """The host's bytes, which last as long as the request."""
    memory: Any = (ctypes.c_uint8 * size).from_address(address) if size else b""
    view = np.frombuffer(memory, np.uint8)
    view.flags.writeable = False
    return view


class Request:
    """Nodes go by the host's own numbers."""

    def __init__(self, text: bytes) -> None:
        self._fields = fields = json.loads(text)
        self.subject: dict[str, Any] = fields["subject"]
        settings = {
            decoded(name): os.fsdecode(value.encode("latin-1"))
            for name, value in fields["settings"].items()
        }
        self.options, self.own_options = read_settings(settings)

    def offer(
        self, nodes: Sequence[int], path: Path | None, source: Path | None = None
    ) -> str | None:
        paths = (None if each is None else os.fsencode(each) for each in (path, source))
        refusal = self._call(_OFFER(self._fields["offer"]), nodes, *paths)
        return None if refusal is None else refusal.decode(errors="replace")

    def preview(self, nodes: Sequence[int]) -> Any:
        answer = self._call(_PREVIEW(self._fields["preview"]), nodes)
        if answer is None:
            raise Error("the host cannot group its nodes")
        return json.loads(answer)

    def load_driver(self, library: Path) -> None:
        """If that fails, building a piece says that its device is absent."""
        _LOAD_DRIVERS(self._fields["load_drivers"])(os.fsencode(library))

    def _call(self, function: Any, nodes: Sequence[int], *others: object) -> bytes | None:
        array = np.array(nodes, np.int32)
        answer: bytes | None = function(
            self._fields["self"], array.ctypes.data, array.size, *others
        )
        return answer


def answering(function: Callable[[Request], None]) -> Callable[[bytes], bytes]:
    """Makes `function` what `ask_python` calls. No exception can pass through the host."""

    @functools.wraps(function)
    def answer(text: bytes) -> bytes:
        try:
            function(Request(text))
        except BaseException as error:
            return message_of(error).encode(errors="replace")
        return b""

    return answer


def message_of(error: BaseException) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
