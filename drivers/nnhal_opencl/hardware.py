"""A device's queue and its built kernels, which all models in the process share."""

import threading
import time
import warnings
from typing import Any

import numpy as np

import nnhal
from nnhal.driver import Array, keep_after_fork
from nnhal_opencl.library import FORKED, opencl
from nnhal_opencl.sources import Program

_POLLS, _POLL_SECONDS = 5000, 0.001


class Hardware:
    """`lock` is held from setting a kernel's arguments to enqueueing it, and for a whole run.

    The queue is in order, so runs follow each other on the device and can share scratch memory.
    """

    def __init__(self, device: Any) -> None:
        cl = opencl()
        self.device, self.context = device, cl.Context([device])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(self.context, properties=profiling)
        self.lock = threading.Lock()
        self._building = threading.RLock()
        self._programs: dict[Program, Any] = {}
        self._kernels: dict[tuple[Program, str], Any] = {}
        self._alive: bool | None = None
        # For an argument that a kernel will not use: not every pyopencl takes None.
        self.placeholder = self.allocate(4)
        keep_after_fork(self)

    def require_alive(self) -> None:
        """Another library may have started OpenCL before a fork, and its threads are then gone."""
        if self._alive is None:
            fill = opencl().enqueue_fill_buffer
            self._event = fill(self.queue, self.placeholder, np.int32(0), 0, 4)
            self.queue.flush()
            self._alive = any(self._answered() for _ in range(_POLLS))
        if not self._alive:
            raise nnhal.DeviceUnavailableError(f"the device does not answer. {FORKED}")

    def _answered(self) -> bool:
        time.sleep(_POLL_SECONDS)
        complete = opencl().command_execution_status.COMPLETE
        return bool(self._event.command_execution_status == complete)

    def require_room(self, size: int) -> None:
        """A runtime may accept any number of buffers, and fail badly once they are used."""
        if size > (most := self.device.global_mem_size):
            raise MemoryError(f"needs {size} bytes, but the device has {most}")

    def allocate(self, size: int) -> Any:
        """OpenCL has no empty buffers."""
        flags = opencl().mem_flags.READ_WRITE
        if self.device.type & opencl().device_type.CPU:
            # PoCL would otherwise allocate on first use, and abort the process if it cannot.
            flags |= opencl().mem_flags.ALLOC_HOST_PTR
        return self._buffer(flags, size=max(size, 1))

    def upload(self, data: Array) -> Any:
        if not data.size:
            return self.allocate(0)
        flags = opencl().mem_flags.READ_ONLY | opencl().mem_flags.COPY_HOST_PTR
        return self._buffer(flags, hostbuf=data)

    def _buffer(self, flags: int, **contents: Any) -> Any:
        cl = opencl()
        try:
            return cl.Buffer(self.context, flags, **contents)
        except cl.Error as error:
            # Anywhere else, OUT_OF_RESOURCES may as well mean that a kernel has crashed.
            if error.code in (cl.status_code.OUT_OF_RESOURCES, cl.status_code.INVALID_BUFFER_SIZE):
                raise MemoryError(str(error)) from error
            raise

    def kernel(self, program: Program, name: str) -> Any:
        with self._building:
            if (program, name) not in self._kernels:
                self._kernels[program, name] = opencl().Kernel(self._built(program), name)
            return self._kernels[program, name]

    def binary(self, program: Program) -> bytes:
        with self._building:
            return bytes(self._built(program).binaries[0])

    def load(self, program: Program, binary: bytes) -> None:
        """Takes a binary in place of building the source."""
        with self._building:
            if program not in self._programs:
                self._build(program, [self.device], [binary])

    def _built(self, program: Program) -> Any:
        if program not in self._programs:
            self._build(program, program.source)
        return self._programs[program]

    def _build(self, program: Program, *origin: Any) -> None:
        cl = opencl()
        options = ["-cl-std=CL1.2", "-w", *(f"-D{macro}" for macro in program.macros)]
        if program.text is not None:
            options.append("-cl-kernel-arg-info")
        if self.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with warnings.catch_warnings():
            # Some compilers log their successes.
            warnings.simplefilter("ignore", cl.CompilerWarning)
            self._programs[program] = cl.Program(self.context, *origin).build(options)
