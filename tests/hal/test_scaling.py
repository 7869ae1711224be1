"""What keeps a compilation linear. `python -m benchmarks scaling` measures it."""

import cProfile
import pstats

import numpy as np
import pytest

import nnhal
from benchmarks import scaling

ON_CPU = nnhal.Options(devices=["cpu"], fallback=False)


def calls(shape, count):
    profile = cProfile.Profile()
    model, options = profile.runcall(scaling.build, shape, count)
    profile.runcall(nnhal.compile, model, options=options)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("shape", scaling.SHAPES)
def test_four_times_the_operators_take_four_times_the_calls(shape):
    calls(shape, 10)
    # One fused piece has up to 256 operators.
    count = 256 if shape == "chain that fuses" else 60
    assert calls(shape, 4 * count) < 4.2 * calls(shape, count)


def test_a_chain_fuses_in_pieces_that_name_every_operator():
    model, _ = scaling.build("chain that fuses", 600)
    compiled = nnhal.compile(model, options=ON_CPU.model_copy(update={"profile": True}))
    x = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8)
    np.testing.assert_array_equal(compiled(x), np.maximum(x, np.float32(-1 / 601)))
    pieces = [timing.ops for timing in compiled.report.profile]
    assert 1 < len(pieces) < 5
    assert [name for piece in pieces for name in piece] == [op.name for op in model.ops]


def test_hundreds_of_gaps_in_the_arena_do_not_mix_up_tensors():
    b = nnhal.Builder()
    x = b.input("x", "float32", [1])
    ramps = [np.arange(17 + i % 50, dtype=np.float32) + i for i in range(400)]
    parts = [b.add(x, ramp) for ramp in ramps]
    # Every second part dies here, and the products move into the gaps that they leave.
    first = b.reduce_max(b.concat(*parts[::2], axis=0), axes=[0])
    products = [b.mul(first, ramp) for ramp in ramps[::-2]]
    b.output("y", b.concat(*parts[1::2], *products, axis=0))
    most = max(ramp.max() for ramp in ramps[::2]) + 1
    expected = [*(ramp + 1 for ramp in ramps[1::2]), *(most * ramp for ramp in ramps[::-2])]
    y = nnhal.compile(b.build(), options=ON_CPU)(np.ones(1, np.float32))
    np.testing.assert_array_equal(y, np.concatenate(expected))
