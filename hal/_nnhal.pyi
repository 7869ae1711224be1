"""The executor in `hal/runtime`, as `hal/runtime/python` binds it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy.typing as npt

_Array: TypeAlias = npt.NDArray[Any]
# Dense data, its id, and whether it lies in a mapped file.
_Constant: TypeAlias = tuple[_Array, int, bool]
# The address of a driver's table, the device's index to it, and its name.
_Device: TypeAlias = tuple[int, int, str]

DEVICE_TIMEOUT_SECONDS: int
PREPARED_BYTES: int
# The futures that are not done.
pending_futures: set[Any]

class Model:
    """Calls the methods of `host` and `signature` that `nnhal.runtime` defines."""

    host: Any
    def __init__(
        self,
        host: object,
        signature: object,
        input_names: tuple[str, ...],
        output_names: tuple[str, ...],
        dtypes: tuple[object, ...],
        priority: int,
        cores: int,
        profile: bool,
        stores: bool,
        device_timeout: float,
        prepared_bytes: int,
        /,
    ) -> None: ...
    def add(
        self,
        program: object,
        data: _Array,
        constants: Sequence[_Constant],
        devices: tuple[tuple[int, int, object, int, int, int, int, bool, bool, int, int], ...],
        preferred: bool,
        /,
    ) -> str | None:
        """Gives what is wrong with it. `program` stands for it in the other methods.

        A device is (address of the table, index, settings, number, kind, preference, threads,
        interruptible, memory per shape, alignment, padding). Its settings are an address or, for a
        driver in Python, a function that makes a context.
        """
    def current(self) -> Any: ...
    def mark_stored(self, program: object, partition: int, sizes: tuple[int, ...], /) -> None: ...
    def mean_ns(self, program: object, partition: int, slot: int, /) -> float: ...
    def instance(self, seed: int = 0, /) -> Instance: ...
    def transfers(self) -> int: ...

class Instance:
    model: Model
    def run(
        self, inputs: Mapping[str, Any], outputs: Mapping[str, Any] | None, deadline: object, /
    ) -> dict[str, _Array]: ...
    def run_in_order(self, inputs: Sequence[Any], /) -> list[Any]: ...
    def submit(
        self,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any] | None,
        deadline: object,
        copy: bool,
        future: object,
        /,
    ) -> None: ...
    def prepare(self, shapes: Sequence[Sequence[int]] | None, /) -> None: ...
    def export(self, listener: Callable[[object, Any, int, tuple[int, ...]], None], /) -> None: ...
    def reset(self) -> None: ...
    def read_state(self, arrays: list[_Array | None], /) -> None:
        """Fills the dense arrays. The list has an entry for each state."""
    def write_state(self, arrays: list[_Array | None], /) -> None: ...
    def copy(self) -> Instance: ...
    def mirror(self) -> None:
        """Gives the host a copy of the state that lies on devices, as far as it can."""

class Array:
    """Memory that the application holds. `device` is None for the host's."""

    device: str | None
    def exchange(self, data: _Array, writes: bool, /) -> None:
        """Copies its first bytes to a dense array, or from it."""
    def export(self, kind: int, /) -> tuple[int, int, int]: ...

def allocate_array(device: _Device, data: _Array, /) -> Array: ...
def import_array(device: _Device, kind: int, value: int, offset: int, size: int, /) -> Array: ...

class Call:
    def cancel(self) -> bool: ...
    def has_started(self) -> bool: ...

class Snapshot:
    """A file's bytes, which nobody can change. `hal/runtime/os/posix_snapshots.h` says how."""

    def __init__(self, descriptor: int, may_lease: bool, /) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def is_mapped(self) -> bool: ...
    def drop_pages(self, begin: int, end: int, /) -> None:
        """Between two addresses."""

def check_snapshots() -> None:
    """Raises `InvalidModelError` if one has changed against all precautions."""

def add_moments(x: _Array, moments: _Array, /) -> None:
    """Updates five rows by channel: the least, the greatest, and three sums.

    Those are of the values, their squares, and their products with the row before.
    """

def count_magnitudes(x: _Array, shift: int, first: int, counts: _Array, /) -> None:
    """Counts `x[row, channel]` in `counts[channel, 2 * ((magnitude >> shift) - first) + sign]`."""

def round_blocks(
    weights: _Array, candidates: _Array, bits: int, size: int, codes: _Array, scales: _Array, /
) -> None:
    """Writes a code for each weight, and a scale for each `size`: not finite if one is not."""

def usable_cores() -> int:
    """The size of the affinity mask, capped by the CPU quotas of the process's cgroups."""

def core_quota(root: str, /) -> int:
    """Those quotas alone, by the `proc` and `sys` under `root`."""

def find_flaw(program: _Array, /) -> str | None: ...
def flatten(graph: _Array, constants: Sequence[_Constant], /) -> tuple[object, int]:
    """What owns a `nnhal_graph`, and its address."""

def resize(flat: object, sizes: Sequence[int], /) -> None: ...
def build_partition(preparation: object, /) -> None: ...
def import_partition(preparation: object, data: _Array, /) -> bool:
    """The caller keeps `data` for as long as the model."""

def export_partition(preparation: object, /) -> bytes | _Array | None: ...
def current_execution() -> tuple[int, int, _Array] | None:
    """The priority, the deadline and the bytes of the signal of the call that this thread runs."""

def python_table(*offered: bool) -> int:
    """The address of a Python driver's table, given which of `DEVICE_FUNCTIONS` it has."""

def mirror_signal(mirror: _Array | None, /) -> None: ...
def is_idle(device: str = ..., /) -> bool:
    """Whether no call has or awaits a turn at the device, or else no background thread works."""

def set_main_thread(ident: int, /) -> None: ...
