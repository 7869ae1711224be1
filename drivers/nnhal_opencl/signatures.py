"""Builds a custom operator's kernel, and holds its parameters to the operator's prototype."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import nnhal
from nnhal_opencl.hardware import Hardware
from nnhal_opencl.library import opencl
from nnhal_opencl.plan import Launch, Parameter
from nnhal_opencl.sources import Program


def checked_kernel(hardware: Hardware, launch: Launch) -> Any:
    """A mistake in a package is no failure of the device, which fallback would hide."""
    subject = f"the OpenCL kernel of {launch.program.file.partition('-')[0]}"
    if log := _build_failure(hardware, launch.program, launch.kernel):
        raise nnhal.InvalidArgumentError(
            f"{subject} does not build, or has no function `{launch.kernel}`: {log}"
        )
    kernel = hardware.kernel(launch.program, launch.kernel)
    if difference := _difference(kernel, launch.parameters):
        raise nnhal.InvalidArgumentError(f"{subject} disagrees with its prototype: {difference}")
    return kernel


@cache
def _build_failure(hardware: Hardware, program: Program, name: str) -> str | None:
    """Remembered, since each of a test's many cases would wait for the same failure."""
    try:
        hardware.kernel(program, name)
    except opencl().Error as error:
        return str(error)
    return None


def _difference(kernel: Any, parameters: Sequence[Parameter]) -> str | None:
    if kernel.num_args != len(parameters):
        listed = ", ".join(f"{parameter.role} ({parameter.type})" for parameter in parameters)
        return f"it has {kernel.num_args} parameters, but gets {len(parameters)}: {listed}"
    cl = opencl()
    for index, parameter in enumerate(parameters):
        try:
            found = kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME)
        except cl.Error:
            # A binary need not know, and was checked before it was exported.
            return None
        found = found.replace("unsigned ", "u").replace(" ", "").strip("\0")
        # The name of a typedef tells nothing, and an absent input may be any pointer.
        plain = re.fullmatch(r"(u?(char|short|int|long)|half|float|double)\*?", found)
        if plain and not (found == parameter.type or found[-1] == parameter.type):
            return f"parameter {index + 1}, for {parameter.role}, is {found}, not {parameter.type}"
    return None
