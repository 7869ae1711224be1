"""Conditions, loops, sequences and functions."""

import itertools

import numpy as np
import pytest

import nnhal
from tests.onnx_adapter.oracle import check, normal, parse, types_in

SQUEEZED = """
    size = Shape<start=-1>(x)
    one = Constant<value_ints=[1]>()
    single = Equal(size, one)
    s = If(single) <
        then_branch = t () => (a) { a = Squeeze(x, one) },
        else_branch = e () => (c) { c = Identity(x) }>
"""
NARROW, WIDE = {"x": normal(3, 1)}, {"x": normal(3, 4)}


def test_branches_may_differ_in_size_and_use_outer_tensors():
    model = parse(
        """g (bool c, float[n] x) => (y) {
            y = If(c) <
                then_branch = t () => (a) { a = Concat<axis=0>(x, x) },
                else_branch = e () => (b) { b = Neg(x) }>
        }"""
    )
    check(model, *({"c": np.array(c), "x": normal(3)} for c in (True, False)))


def test_branches_may_differ_in_rank_if_the_outputs_do_not():
    model = parse(
        f"g (float[n, m] x) => (y) {{ {SQUEEZED} p = Softmax(s) y = Flatten<axis=0>(p) }}"
    )
    check(model, NARROW, WIDE)


def test_a_branch_that_cannot_run_fails_only_the_calls_that_take_it():
    text = f"g (float[n, m] x) => (y) {{ {SQUEEZED} y = Transpose<perm=[1, 0]>(s) }}"
    compiled = check(parse(text), WIDE)
    with pytest.raises(nnhal.InvalidArgumentError, match="path that cannot run"):
        compiled.run(NARROW)


@pytest.mark.parametrize(
    ("declared", "fits", "other"), [("n", NARROW, WIDE), ("n, m", WIDE, NARROW)]
)
def test_the_declared_rank_decides_between_outputs_of_two_ranks(declared, fits, other):
    text = f"g (float[n, m] x) => (float[{declared}] y) {{ {SQUEEZED} y = Neg(s) }}"
    compiled = check(parse(text), fits)
    with pytest.raises(nnhal.InvalidArgumentError, match="ranks"):
        compiled.run(other)


def test_many_forks_convert_without_doubling_each_time():
    steps = "".join(f"s{i} = Squeeze(x{i}) x{i + 1} = Reshape(s{i}, shape)\n" for i in range(40))
    model = parse(f"g (float[n] x0) => (x40) {{ shape = Shape(x0) {steps} }}")
    assert len(check(model, {"x0": normal(3)}).model.ops) < 5000


def squeezing(count, rest, outputs="y", shape="n{i}"):
    """A model that begins with `s0 = Squeeze(x0)`, and so on."""
    inputs = ", ".join(f"float[{shape.format(i=i)}] x{i}" for i in range(count))
    squeezes = " ".join(f"s{i} = Squeeze(x{i})" for i in range(count))
    return parse(f"g ({inputs}) => ({outputs}) {{ {squeezes} {rest} }}", flat=[-1])


def vectors(lengths):
    return {f"x{i}": normal(length, seed=i) for i, length in enumerate(lengths)}


@pytest.mark.parametrize(
    ("rest", "outputs"),
    [
        (" ".join(f"y{i} = Reshape(s{i}, flat)" for i in range(5)), "y0, y1, y2, y3, y4"),
        ("total = Sum(s0, s1, s2, s3, s4) y = Reshape(total, flat)", "y"),
        (
            " ".join(f"r{i} = Shape(s{i})" for i in range(5))
            + " y = Concat<axis=0>(r0, r1, r2, r3, r4)",
            "y",
        ),
    ],
    ids=["apart", "broadcast", "shapes"],
)
def test_five_squeezes_without_axes_take_every_valid_call(rest, outputs):
    check(squeezing(5, rest, outputs), *map(vectors, itertools.product((1, 3), repeat=5)))


def test_independent_squeezes_grow_the_model_in_proportion_to_their_number():
    ends = " ".join(f"t{i} = Tanh(s{i}) r{i} = Reshape(t{i}, flat)" for i in range(20))
    model = squeezing(20, f"{ends} y = Concat<axis=0>({', '.join(f'r{i}' for i in range(20))})")
    compiled = check(model, *map(vectors, np.random.default_rng(0).integers(1, 3, (6, 20))))
    assert len(compiled.model.ops) < 20 * 15


def test_each_symbolic_axis_is_squeezed_or_not_whatever_the_others_are():
    rest = "t = Transpose(s0) y = Reshape(t, flat) z = Shape(s0)"
    model = squeezing(1, rest, "y, z", shape="a, 1, b, c")
    sizes = itertools.product((1, 2), (1,), (1, 3), (1, 4))
    check(model, *({"x0": normal(*shape)} for shape in sizes))


def test_what_does_not_depend_on_a_squeeze_stays_outside_its_branches():
    compiled = check(
        squeezing(1, "e = Exp(x0) r = Reshape(s0, flat) y = Mul(r, e)"), vectors([1]), vectors([4])
    )
    assert [op.type for op in compiled.model.ops].count("Exp") == 1


def test_a_call_beyond_the_outcomes_that_are_kept_is_told_the_way_out():
    names = ", ".join(f"s{i}" for i in range(8))
    compiled = check(squeezing(8, f"t = Sum({names}) y = Reshape(t, flat)"), vectors([2] * 8))
    with pytest.raises(nnhal.InvalidArgumentError, match="state the axes"):
        compiled.run(vectors([2] + [1] * 7))


COUNTED = """g (int64 rounds, float[n] x) => (total, steps) {
    total, steps = Loop(rounds, , x) <body = b (int64 i, bool c, float[n] v) => (go, w, row) {
        go = Identity(c)
        f = Cast<to=1>(i)
        w = Add(v, f)
        row = Mul(w, x)
    }>
}"""


def test_a_counted_loop_collects_rows():
    model = parse(COUNTED)
    compiled = check(model, *({"rounds": np.array(n), "x": normal(n + 1)} for n in (1, 4)))
    total, steps = compiled(np.array(0), normal(2))
    np.testing.assert_array_equal(total, normal(2))
    assert steps.shape == (0, 2)


def test_a_loop_stops_on_its_condition_and_its_tensors_may_grow():
    model = parse(
        """g (float[n] x, bool start) => (grown, sums) {
            grown, sums = Loop(, start, x) <body = b (int64 i, bool c, float[m] v) => (go, w, s) {
                w = Concat<axis=0>(v, x)
                s = ReduceL1<keepdims=0>(w)
                go = Less(s, limit)
            }>
        }""",
        limit=np.float32(20),
    )
    check(
        model, {"x": normal(3), "start": np.array(True)}, {"x": normal(5), "start": np.array(True)}
    )


def test_a_condition_on_a_growing_size_is_not_taken_for_constant():
    model = parse(
        """g (float[1] x) => (y, sums) {
            y, sums = Loop(most, , x) <body = b (int64 i, bool c, float[m] v) => (go, w, s) {
                w = Concat<axis=0>(v, v)
                s = ReduceSum<keepdims=0>(w)
                size = Size(w)
                go = Less(size, most)
            }>
        }""",
        most=np.int64(9),
    )
    check(model, {"x": normal(1)})


def test_scan_follows_axes_and_directions():
    model = parse(
        """g (float[b] s0, float[b, t] x, float[t, b] z) => (s, y) {
            s, y = Scan(s0, x, z) <
                num_scan_inputs=2, scan_input_axes=[1, 0], scan_input_directions=[1, 0],
                scan_output_axes=[-1], scan_output_directions=[1],
                body = b (float[b] old, float[b] u, float[b] v) => (new, out) {
                    p = Mul(old, u)
                    new = Add(p, v)
                    out = Tanh(new)
                }>
        }"""
    )
    check(model, {"s0": normal(2), "x": normal(2, 5), "z": normal(5, 2)})


@pytest.mark.parametrize("joining", ["axis=0", "axis=1"])
def test_a_loop_appends_tensors_of_different_sizes_to_a_list(joining):
    model = parse(
        f"""g (float[n, m] x, int64[k] sizes) => (y, last) {{
            parts = SplitToSequence<{joining}>(x, sizes)
            count = SequenceLength(parts)
            none = SequenceEmpty()
            all = Loop(count, , none) <body = b (int64 i, bool c, seq(float) s) => (go, more) {{
                go = Identity(c)
                part = SequenceAt(parts, i)
                twice = Concat<{joining}>(part, part)
                more = SequenceInsert(s, twice, zero)
            }}>
            y = ConcatFromSequence<{joining}>(all)
            fewer = SequenceErase(all)
            last = SequenceAt(fewer, minus)
        }}""",
        zero=np.int64(0),
        minus=np.int64(-1),
    )
    check(model, {"x": normal(6, 6), "sizes": np.int64([1, 3, 2])})


@pytest.mark.parametrize("length", ["4", "n"])
def test_unbinding_and_stacking(length):
    model = parse(
        f"""g (float[2, {length}, 3] x) => (y) {{
            parts = SplitToSequence<axis=1, keepdims=0>(x)
            first = SequenceAt(parts, zero)
            more = SequenceInsert(parts, first)
            y = ConcatFromSequence<axis=-1, new_axis=1>(more)
        }}""",
        zero=np.int64(0),
    )
    check(model, {"x": normal(2, 4, 3)})


FUNCTIONS = """
<domain: "local", opset_import: ["": 21]>
Leak <slope: float = 0.5> (x, bias) => (y) { z = LeakyRelu<alpha: float = @slope>(x) y = Abs(z) }
<domain: "local", opset_import: ["": 21, "local": 1]>
Twice <slope> (x) => (y) { a = local.Leak<slope: float = @slope>(x) n = Neg(a) y = local.Leak(n) }
"""


def test_functions_pass_attributes_on_and_name_their_nodes():
    text = "g (float[n] x) => (y) { [outer] y = local.Twice<slope=0.25>(x) }"
    compiled = check(parse(text + FUNCTIONS), {"x": normal(9)})
    assert types_in(compiled) == {"LeakyRelu", "Abs", "Neg"}
    assert all(op.source.startswith("outer/") for op in compiled.model.ops)
