"""`nnhal_tflite.Interpreter` behaves as LiteRT's does."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as Theirs

import nnhal
from nnhal_tflite import Interpreter
from tests.tflite_adapter import programs
from tests.tflite_adapter.oracle import REFERENCE, assert_same, drive
from tests.tflite_adapter.writing import Writer, floats, given, i32, result, single


def both(**arguments):
    return Interpreter(**arguments), Theirs(experimental_op_resolver_type=REFERENCE, **arguments)


def plainly(value):
    """With types, so that an int32 array does not equal a list."""
    if isinstance(value, dict):
        return [(key, plainly(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [plainly(item) for item in value]
    return (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else (type(value), value)


def assert_same_details(ours, theirs):
    for method in ("get_input_details", "get_output_details"):
        assert plainly(getattr(ours, method)()) == plainly(getattr(theirs, method)())


def convolution():
    """Its input's shape is fixed in the file."""
    writer = Writer()
    g = writer.subgraph()
    steps = {"options": "Conv2D", "strideH": 2, "strideW": 2, "out": result(shape=(1, 2, 2, 3))}
    y = g.op("CONV_2D", given(floats(1, 4, 4, 2)), floats(3, 3, 3, 2), floats(3), **steps)
    g.gives(g.op("TANH", y, out=result(shape=(1, 2, 2, 3))))
    return writer.content()


@pytest.mark.parametrize(
    "name", ["kws_int8", "lstm_int8", "mobilenet_v1_uint8", "traffic_detector"]
)
def test_details_equal_litert_before_and_after_allocating(name, models):
    ours, theirs = both(model_path=str(models / f"{name}.tflite"))
    tensors = ours.get_tensor_details()
    assert plainly(tensors) == plainly(theirs.get_tensor_details()[: len(tensors)])
    assert ours.get_signature_list() == theirs.get_signature_list()
    assert_same_details(ours, theirs)
    ours.allocate_tensors(), theirs.allocate_tensors()
    assert_same_details(ours, theirs)


def test_a_fixed_shape_can_be_resized():
    ours, theirs = both(model_content=convolution(), num_threads=1)
    for shape in [(1, 4, 4, 2), (3, 7, 5, 2), (1, 4, 4, 2)]:
        for interpreter in (ours, theirs):
            interpreter.resize_tensor_input(0, shape)
            interpreter.allocate_tensors()
        assert_same_details(ours, theirs)
        runs = [[floats(*shape)]]
        assert_same(drive(ours, runs), drive(theirs, runs))


def test_a_free_batch_can_be_resized_strictly(models):
    ours, theirs = both(model_path=models / "resnet8_float.tflite")
    for batch in (2, 3):
        for interpreter in (ours, theirs):
            interpreter.resize_tensor_input(0, [batch, 32, 32, 3], strict=True)
            interpreter.allocate_tensors()
        assert_same_details(ours, theirs)
        runs = [[floats(batch, 32, 32, 3, low=0, high=255)]]
        assert_same(drive(ours, runs), drive(theirs, runs))


def test_an_output_shape_that_depends_on_data_shows_after_the_run():
    ours, theirs = both(model_content=programs.growing_loop())
    runs = [[i32(count), floats(3)] for count in (3, 1)]
    assert_same(drive(ours, runs), drive(theirs, runs))
    assert_same_details(ours, theirs)


def test_tensor_gives_views_and_get_tensor_copies():
    x, outputs = floats(1, 4, 4, 2), []
    for interpreter in both(model_content=convolution()):
        interpreter.allocate_tensors()
        index = interpreter.get_output_details()[0]["index"]
        write, read = interpreter.tensor(0), interpreter.tensor(index)
        write()[0] = x[0]
        interpreter.invoke()
        kept = interpreter.get_tensor(index)
        write().fill(1)
        interpreter.invoke()
        outputs.append([[kept, read().copy(), interpreter.get_tensor(1)]])
    assert_same(*outputs)


def test_intermediate_tensors_can_be_preserved():
    pair = both(model_content=convolution(), experimental_preserve_all_tensors=True)
    runs = [[floats(1, 4, 4, 2)]]
    for interpreter in pair:
        drive(interpreter, runs)
    assert_same(*([[interpreter.get_tensor(i) for i in range(5)]] for interpreter in pair))


def test_a_recurrent_state_lasts_until_it_is_reset(models):
    runs, outputs = [[floats(1, 28, 28, low=0, high=0.4)]] * 2, []
    for interpreter in both(model_path=models / "lstm_float.tflite"):
        before = drive(interpreter, runs)
        interpreter.reset_all_variables()
        outputs.append(before + drive(interpreter, runs))
    assert not np.allclose(outputs[1][0], outputs[1][1], atol=1e-3)
    assert_same(*outputs)


def test_signatures_share_resource_variables_which_a_reset_keeps():
    ours, theirs = both(model_content=programs.accumulator())
    assert plainly(ours.get_signature_list()) == plainly(theirs.get_signature_list())
    x, factor, outputs = floats(3), np.array(2, np.float32), []
    for interpreter in (ours, theirs):
        add, scaled = map(interpreter.get_signature_runner, ("add", "scaled"))
        seen = [scaled(factor=factor), add(x=x), add(x=x), scaled(factor=factor)]
        interpreter.reset_all_variables()
        outputs.append(
            plainly([*seen, add(x=x), add.get_input_details(), add.get_output_details()])
        )
    assert outputs[0] == outputs[1]


def test_a_signature_runner_resizes_and_names_its_results():
    inputs = {f"x{i}": floats(2, 5) for i in range(11)}
    ours, theirs = (
        i.get_signature_runner()(**inputs) for i in both(model_content=programs.scrambled())
    )
    assert list(ours) == list(theirs)
    assert_same([ours.values()], [theirs.values()])


def test_a_variable_may_grow():
    writer = Writer()
    g = writer.subgraph()
    programs.initialize(writer, g)
    variable = programs.handle(g)
    longer = g.op(
        "CONCATENATION", g.op("READ_VARIABLE", variable), given(floats(2)), options="Concatenation"
    )
    g.gives(longer).op("ASSIGN_VARIABLE", variable, longer, out=[])
    runs = [[floats(2)] for _ in range(3)]
    assert_same(*(drive(interpreter, runs) for interpreter in both(model_content=writer.content())))
    with pytest.raises(nnhal.UnsupportedError, match="Interpreter"):
        nnhal.convert(writer.content())


def allocated(kind, content=None):
    interpreter = kind(model_content=content or convolution())
    interpreter.allocate_tensors()
    return interpreter


def resized(kind, shape):
    interpreter = allocated(kind)
    interpreter.resize_tensor_input(0, shape)
    return interpreter


LOOKUP = single("GATHER", floats(3, 2), given(i32([0])), options="Gather").build()[0]
UNKNOWN = single("Mystery", given(floats(3)), custom=b"").build()[0]
MISTAKES = {
    "no model": lambda kind: kind(),
    "two models": lambda kind: kind(model_path="a.tflite", model_content=convolution()),
    "missing file": lambda kind: kind(model_path="absent.tflite"),
    "not a model": lambda kind: kind(model_content=b"certainly not a model"),
    "no threads": lambda kind: kind(model_content=convolution(), num_threads=0),
    "unknown operator": lambda kind: allocated(kind, UNKNOWN),
    "invoke too early": lambda kind: kind(model_content=convolution()).invoke(),
    "set too early": lambda kind: kind(model_content=convolution()).set_tensor(
        0, floats(1, 4, 4, 2)
    ),
    "invoke after resize": lambda kind: resized(kind, [2, 4, 4, 2]).invoke(),
    "impossible size": lambda kind: resized(kind, [1, 4, 4, 5]).allocate_tensors(),
    "strict resize": lambda kind: allocated(kind).resize_tensor_input(0, [2, 4, 4, 2], strict=True),
    "wrong type": lambda kind: allocated(kind).set_tensor(0, np.zeros((1, 4, 4, 2))),
    "wrong rank": lambda kind: allocated(kind).set_tensor(0, floats(4, 4, 2)),
    "wrong size": lambda kind: allocated(kind).set_tensor(0, floats(1, 4, 4, 1)),
    "wrong index": lambda kind: allocated(kind).get_tensor(99),
    "index out of range": lambda kind: drive(allocated(kind, LOOKUP), [[i32([3])]]),
    "no signature": lambda kind: allocated(kind).get_signature_runner(),
    "wrong signature": lambda kind: allocated(kind, programs.accumulator()).get_signature_runner(
        "x"
    ),
    "wrong name": lambda kind: allocated(kind, programs.accumulator()).get_signature_runner("add")(
        y=floats(3)
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_raises_what_litert_raises(mistake):
    with pytest.raises((ValueError, RuntimeError)) as theirs:
        mistake(Theirs)
    with pytest.raises(theirs.type) as ours:
        mistake(Interpreter)
    assert isinstance(ours.value, nnhal.Error)


def test_options_choose_the_device_and_delegates_are_refused():
    absent = nnhal.Options(devices=["absent"], fallback=False)
    with pytest.raises(nnhal.DeviceUnavailableError):
        Interpreter(model_content=convolution(), options=absent).allocate_tensors()
    with pytest.raises(ValueError, match="options="):
        Interpreter(model_content=convolution(), experimental_delegates=[object()])
