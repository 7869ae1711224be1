import numpy as np
import pytest

import nnhal
from nnhal_conformance import operators
from nnhal_op_deform_conv import DeformConv

DEVICES = operators.devices_with_kernels(DeformConv)
IMAGE = np.array([[1, 2], [3, 4]], np.float32).reshape(1, 2, 2, 1)
ONE_TAP = np.ones((1, 1, 1, 1), np.float32)


@pytest.mark.parametrize("device", ["reference", *DEVICES])
@pytest.mark.parametrize(
    ("offset", "expected"),
    [((0, 0), [1, 2, 3, 4]), ((1, 0), [3, 4, 0, 0]), ((0.5, 0.5), [2.5, 1.5, 1.75, 1])],
)
def test_an_offset_moves_a_tap(
    offset: tuple[float, ...], expected: list[float], device: str
) -> None:
    offsets = np.full((1, 2, 2, 2), offset, np.float32)
    outputs = [np.reshape(expected, IMAGE.shape)]
    operators.check_case(DeformConv(), [IMAGE, ONE_TAP, offsets], outputs, device=device)


def test_offsets_for_another_window_are_refused() -> None:
    with pytest.raises(nnhal.InvalidModelError, match="differ: 18 and 2"):
        nnhal.Builder().apply(DeformConv(), IMAGE, ONE_TAP, np.zeros((1, 2, 2, 18), np.float32))


def test_the_decomposition_matches_the_reference() -> None:
    operators.check_decomposition(DeformConv)


@pytest.mark.parametrize("device", DEVICES)
def test_the_kernel_takes_the_types_and_layouts_that_it_declares(device: str) -> None:
    operators.check_declarations(DeformConv, device=device)
