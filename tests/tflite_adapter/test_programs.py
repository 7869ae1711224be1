"""Control flow, variables and signatures."""

import numpy as np
import pytest

import nnhal
from tests.tflite_adapter import programs
from tests.tflite_adapter.oracle import assert_matches, compiled_on
from tests.tflite_adapter.writing import Writer, floats, given, i32, result


def test_a_branch_updates_a_variable_only_when_taken(device):
    runs = [[np.array([taken]), floats(3)] for taken in (False, True, False, True)]
    assert_matches(programs.conditional_update(), runs, device)


def test_a_loop_grows_a_tensor_and_updates_a_variable(device):
    assert_matches(programs.growing_loop(), [[i32(n), floats(3)] for n in (2, 0, 5)], device)


def test_a_quantized_variable_streams_between_runs(device):
    writer, grid = Writer(), {"scale": 0.1, "zero_point": -5}
    main, first = writer.subgraph(), writer.subgraph()
    ones = first.op("QUANTIZE", np.ones(4, np.float32), out=result(np.int8, **grid))
    first.op("ASSIGN_VARIABLE", programs.handle(first), ones, out=[])
    main.op("CALL_ONCE", out=[], options="CallOnce", initSubgraphIndex=first.index)
    variable, typed = programs.handle(main), result(np.int8, **grid)
    past = main.op("READ_VARIABLE", variable, out=typed)
    window = main.op(
        "CONCATENATION", past, given(np.int8([0, 0]), **grid), out=typed, options="Concatenation"
    )
    main.op(
        "ASSIGN_VARIABLE", variable, main.op("SLICE", window, i32([2]), i32([4]), out=typed), out=[]
    )
    main.gives(main.op("DEQUANTIZE", window))
    assert_matches(writer.content(), [[np.int8([n, -n])] for n in (9, 50, 127)], device)


@pytest.mark.parametrize(("skipped", "scatters"), [(1, True), (2, False)])
def test_replacing_one_row_needs_no_new_shapes(skipped, scatters, device):
    writer, number = Writer(), result(np.int32)
    g = writer.subgraph()
    rows, i = g.add(given(floats(5, 2))), g.add(given(i32(0)))

    def vector(first, second):
        first = g.op("RESHAPE", first, i32([1]), out=number)
        return g.op("CONCATENATION", first, i32([second]), out=number, options="Concatenation")

    following = g.op("ADD", i, i32(skipped), out=number, options="Add")
    head = g.op("SLICE", rows, i32([0, 0]), vector(i, -1))
    tail = g.op("SLICE", rows, vector(following, 0), i32([-1, 2]))
    g.gives(g.op("CONCATENATION", head, floats(1, 2), tail, options="Concatenation"))
    model = assert_matches(writer.content(), [[g.feeds[0], i32(n)] for n in (0, 3)], device).model
    assert (model.outputs[0].shape == (5, 2)) == scatters


def test_a_composite_runs_its_decomposition(device):
    x = floats(3)
    np.testing.assert_allclose(
        compiled_on(device, programs.composite())(x), np.tanh(x * x), atol=1e-6
    )


def test_names_come_from_the_signature_and_order_from_the_subgraph(device):
    model = assert_matches(programs.scrambled(), [list(floats(11, 3))], device).model
    assert [tensor.name for tensor in model.inputs] == [f"x{i}" for i in range(11)]
    assert [tensor.name for tensor in model.outputs] == ["z", "a", "m"]


def test_a_signature_is_picked_by_name_and_its_variable_is_state(device):
    compiled = compiled_on(device, nnhal.convert(programs.accumulator(), signature="add"))
    ones = {"x": np.ones(3, np.float32)}
    assert [compiled.run(ones)["total"].tolist() for _ in range(2)] == [[2, 3, 4], [3, 4, 5]]
    assert compiled.instance().run(ones)["total"].tolist() == [2, 3, 4]
    compiled.reset_state()
    assert compiled.run(ones)["total"].tolist() == [2, 3, 4]


@pytest.mark.parametrize("signature", [None, "absent"])
def test_an_unclear_signature_lists_the_choices(signature):
    with pytest.raises(nnhal.InvalidArgumentError, match="add, scaled"):
        nnhal.convert(programs.accumulator(), signature=signature)


def test_tensors_with_one_name_or_none_get_names_of_their_own(device):
    writer = Writer()
    g = writer.subgraph()
    first, second = (g.add(given(floats(3), name="x")) for _ in range(2))
    y = g.op("SUB", first, second, options="Sub")
    g.table.tensors[y].name = None
    g.gives(y, first, y, g.add(floats(2)))
    assert_matches(writer.content(), [g.feeds], device)
