import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnhal
from nnhal.adapter import einsum


def lowered(equation, arrays, symbolic=False):
    b = nnhal.Builder()
    operands = [
        b.input(f"x{i}", x.dtype, [f"n{i}_{k}" for k in range(x.ndim)] if symbolic else x.shape)
        for i, x in enumerate(arrays)
    ]
    b.output("y", einsum(b, equation, *operands))
    return b.build()


def check(equation, shapes, symbolic=False):
    random = np.random.default_rng(0)
    arrays = [random.integers(-9, 9, shape).astype(np.float32) for shape in shapes]
    options = nnhal.Options(devices=["reference"])
    got = nnhal.compile(lowered(equation, arrays, symbolic), options=options)(*arrays)
    np.testing.assert_array_equal(got, np.einsum(equation, *arrays), strict=True)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("abc,cde->abde", [(2, 3, 4), (4, 2, 5)]),
        ("aecd,abcd->acbe", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...j, j -> ...i", [(2, 3, 4, 5), (5,)]),
        ("bA", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iiji->ji", [(3, 3, 2, 3)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("ij,jk->ik", [(2, 0), (0, 4)]),
        (",i->i", [(), (3,)]),
        ("ij,kl,jk->il", [(2, 3), (4, 5), (3, 4)]),
    ],
)
def test_matches_numpy(equation, shapes, symbolic):
    check(equation, shapes, symbolic)


@given(st.lists(st.text("abcd", max_size=4), min_size=1, max_size=3), st.data())
def test_random_equations_match_numpy(terms, data):
    sizes = {"a": 2, "b": 3, "c": 4, "d": 1}
    used = data.draw(st.permutations(sorted(set("".join(terms)))))
    output = "".join(used[: data.draw(st.integers(0, len(used)))])
    shapes = []
    for term in terms:
        stretched = data.draw(st.sampled_from("abcd"))
        shapes.append([1 if label == stretched else sizes[label] for label in term])
    check(f"{','.join(terms)}->{output}", shapes)


def test_a_dense_layer_is_one_matrix_product():
    model = lowered("abc,cd->abd", [np.zeros((2, 3, 4)), np.zeros((4, 5))])
    assert [op.type for op in model.ops] == ["MatMul"]


@pytest.mark.parametrize("equation", ["ij", "ijk,jk", "i.,jk", "ij,jk->ii", "ij,jk->z", "ij,ik"])
def test_an_equation_that_does_not_fit_is_invalid(equation):
    with pytest.raises(nnhal.InvalidModelError):
        lowered(equation, [np.zeros((2, 3)), np.zeros((3, 4))])
