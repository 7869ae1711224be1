"""A graph in a session."""

from collections.abc import Callable, Mapping
from typing import Any

from nnhal.driver import Array, LibraryModel, Value
from nnhal_onnxruntime.translation import Translation

# Some kernels round otherwise up to the first address that is aligned to this, as NumPy's are.
_ALIGNMENT = 16


class Session(LibraryModel):
    """`tensors` are what the library's `session` refers to."""

    def __init__(
        self,
        translation: Translation,
        session: Any,
        tensors: list[Any],
        optimized: Callable[[], bytes | None],
    ) -> None:
        self._translation, self.sizes = translation, translation.sizes
        self._session, self._tensors, self._optimized = session, tensors, optimized

    def export(self) -> bytes | None:
        return self._optimized()

    def run(self, arrays: Mapping[Value, Array]) -> None:
        binding, copies = self._session.io_binding(), {}
        for bind, names in (
            (binding.bind_input, self._translation.inputs),
            (binding.bind_output, self._translation.outputs),
        ):
            for value, name in names.items():
                array = arrays[value]
                if array.ctypes.data % _ALIGNMENT:
                    array = copies[value] = array.copy()
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        self._session.run_with_iobinding(binding)
        for value in copies.keys() & self._translation.outputs.keys():
            arrays[value][...] = copies[value]
