import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnhal
from nnhal import ops
from nnhal.driver import Deviation, Traits
from tests.hal.graphs import as_built, assert_close, model_of, networks, normal, on


def split(compiled):
    return [(partition.device, partition.ops) for partition in compiled.report.partitions]


def diamond(b, x):
    top = b.exp(x)
    with b.source("left.branch"):
        left = b.sin(top)
    return b.add(left, b.cos(top)), top


def without(*names):
    return lambda node: node.op.name not in names


def test_a_refused_branch_of_a_diamond_falls_back_with_no_cycle(device):
    device(takes=without("Sin"))
    model = model_of(diamond, x=[5])
    compiled = nnhal.compile(model, options=on("picky", fallback=True))
    assert_close(compiled(normal(5)), as_built(model, normal(5)))
    assert split(compiled) == [
        ("picky", ["exp_0", "cos_0"]),
        ("cpu", ["sin_0"]),
        ("picky", ["add_0"]),
    ]
    assert [dict(refusal) for refusal in compiled.report.refusals] == [
        {"op": "sin_0", "device": "picky", "reason": "not on the list"}
    ]
    assert "not on the list" in str(compiled.report)


def test_without_fallback_every_refused_operator_is_listed_with_its_source(device):
    device(takes=without("Sin", "Cos"))
    with pytest.raises(nnhal.UnsupportedError) as raised:
        nnhal.compile(model_of(diamond, x=[5]), options=on("picky"))
    assert str(raised.value).splitlines() == [
        "device 'picky' cannot run 2 of 4 operators:",
        "  sin_0 (left.branch): not on the list",
        "  cos_0: not on the list",
        "Allow fallback, or add a device that supports them.",
    ]


def test_a_cause_is_named_once(device):
    def layers(b, x):
        for layer in range(30):
            with b.source(f"layers.{layer}"):
                x = b.sin(x)
        return b.cos(x)

    device(takes=without("Sin", "Cos"))
    with pytest.raises(nnhal.UnsupportedError) as raised:
        nnhal.compile(model_of(layers, x=[5]), options=on("picky"))
    assert str(raised.value).splitlines()[:-1] == [
        "device 'picky' cannot run 31 of 31 operators:",
        "  Sin, 30 times (layers.0, layers.1, layers.2, ...): not on the list",
        "  cos_0: not on the list",
    ]


@given(networks(), st.sets(st.sampled_from(sorted(ops.OPERATORS)), min_size=20))
def test_any_support_set_gives_right_values_and_accounts_for_every_operator(device, model, refused):
    device(takes=without(*refused))
    compiled = nnhal.compile(model, options=on("picky", fallback=True))
    x = normal(2, 3, 4, 5)
    assert_close(compiled.run({"x": x}).values(), as_built(model, x), 1e-4)
    placed = {name for _, names in split(compiled) for name in names}
    assert sorted([*placed, *compiled.report.folded]) == sorted(op.name for op in model.ops)


def test_a_driver_with_only_core_operators_runs_composites(device):
    device(
        takes=lambda node: not isinstance(node.op, ops.Composite) and node.output.dtype != "float16"
    )

    def network(b, x):
        y = b.layer_norm(
            b.gelu(b.attention(x, x, x, scale=0.3, causal=True)), *normal(2, 4), epsilon=1e-5
        )
        weights = [normal(8, 4), normal(8, 2), normal(8), normal(3, 2), normal(3, 2, seed=1)]
        return b.lstm(b.reshape(y, shape=(-1, 3, 4)), *weights)

    compiled = nnhal.compile(model_of(network, x=[1, "n", 3, 4]), options=on("picky"))
    for n in (1, 4):
        x = normal(1, n, 3, 4)
        assert_close(compiled(x), as_built(model_of(network, x=list(x.shape)), x))
    assert {name for name, _ in split(compiled)} == {"picky"}
    assert not compiled.report.refusals


def test_float16_and_quantized_operators_run_in_float32_where_refused(device):
    conversions = ops.Cast | ops.Quantize | ops.Dequantize
    device(takes=lambda n: isinstance(n.op, conversions) or n.inputs[0].dtype == "float32")

    def network(b, x):
        stored = b.quantize(x, "uint8", nnhal.Quantization([0.05], [100]))
        squashed = b.quantize(b.tanh(b.dequantize(stored)), "int8", nnhal.Quantization([0.01], [0]))
        return b.softplus(b.cast(b.mul(x, 20), dtype="float16")), squashed

    model = model_of(network, x=[9])
    compiled = nnhal.compile(model, options=on("picky"))
    assert_close(compiled(normal(9)), as_built(model, normal(9)), 1e-3)


def test_an_absent_device_is_skipped_with_fallback_and_an_error_without():
    model = model_of(diamond, x=[5])
    with pytest.warns(UserWarning, match="no driver 'npu'"):
        compiled = nnhal.compile(model, options=on("npu", fallback=True))
    assert list(compiled.report.skipped_devices) == ["npu"]
    assert [name for name, _ in split(compiled)] == ["cpu"]
    with pytest.raises(nnhal.DeviceUnavailableError, match=r"installed ones are .*cpu"):
        nnhal.compile(model, options=on("npu"))


def test_a_broken_driver_does_not_stop_the_others(device):
    device(kind="gpu", devices=lambda self: 1 / 0)
    assert {"cpu", "reference"} <= {found.name for found in nnhal.devices()} - {"picky"}
    assert [name for name, _ in split(nnhal.compile(model_of(diamond, x=[5])))] == ["cpu"]


def test_an_exception_in_a_driver_becomes_a_driver_error(device):
    device(execute=lambda self, *args: [][0])
    compiled = nnhal.compile(model_of(diamond, x=[5]), options=on("picky"))
    with pytest.raises(nnhal.DriverError, match=r"'picky'.*IndexError"):
        compiled(normal(5))


@pytest.mark.parametrize("key", ["sigmoid_0", "sig*", "Sigmoid"])
def test_nothing_fuses_across_a_pin(key):
    model = model_of(lambda b, x: b.mul(x, b.sigmoid(x)), x=[5])
    compiled = nnhal.compile(model, options=on("cpu", op_devices={key: "reference"}))
    assert split(compiled) == [("reference", ["sigmoid_0"]), ("cpu", ["mul_0"])]
    assert_close([compiled(normal(5))], as_built(model, normal(5)))


def test_a_pin_that_matches_nothing_or_cannot_be_honoured_is_an_error(device):
    device(takes=without("Sin"))
    model = model_of(diamond, x=[5])
    with pytest.raises(nnhal.InvalidArgumentError, match="'conv_9' matches no"):
        nnhal.compile(model, options=nnhal.Options(op_devices={"conv_9": "cpu"}))
    with pytest.raises(nnhal.UnsupportedError, match="sin_0"):
        nnhal.compile(model, options=nnhal.Options(op_devices={"Sin": "picky"}))


def test_the_report_shows_deviations_ignored_options_and_times(device):
    device(traits=lambda *args: Traits("v1", Deviation.WINOGRAD, ("precision", "threads")))
    options = on("picky", precision="RELAXED", profile=True)
    compiled = nnhal.compile(model_of(diamond, x=[5]), options=options)
    compiled(normal(5))
    report = compiled.report
    assert report.deviations == {"picky": ["winograd"]}
    assert report.ignored_options == {"picky": ["precision"]}
    assert [timing.type for timing in report.profile] == ["Exp", "Sin", "Cos", "Add"]
    assert np.all([timing.milliseconds > 0 for timing in report.profile])


@pytest.mark.parametrize(
    "fields",
    [{"device": "cpu"}, {"threads": 0}, {"precision": "fast"}, {"devices": "cpu"}, {"devices": []}],
)
def test_wrong_options_are_rejected(fields):
    with pytest.raises(pydantic.ValidationError):
        nnhal.Options(**fields)


def test_fifty_alternating_operators_split_in_order(device):
    def chain(b, x):
        for _ in range(25):
            x = b.cos(b.sin(b.mul(x, 3)))
        return x

    device(takes=without("Cos"))
    model = model_of(chain, x=[5])
    compiled = nnhal.compile(model, options=on("picky", fallback=True))
    assert [name for name, _ in split(compiled)] == ["picky", "cpu"] * 25
    assert_close([compiled(normal(5))], as_built(model, normal(5)), 1e-3)


@pytest.mark.parametrize("size", [5, "n"])
@pytest.mark.parametrize("function", ["support", "create_context", "prepare"])
def test_a_device_that_fails_is_replaced_only_with_fallback(device, function, size):
    device(**{function: lambda *args: 1 / 0})
    model = model_of(diamond, x=[size])
    with pytest.raises(nnhal.DriverError, match=r"'picky'.*ZeroDivisionError"):
        nnhal.compile(model, options=on("picky", "cpu"))(normal(5))
    with pytest.warns(UserWarning, match="skipping device 'picky'"):
        compiled = nnhal.compile(model, options=on("picky", fallback=True))
        assert_close(compiled(normal(5)), as_built(model, normal(5)))
    assert [name for name, _ in split(compiled)] == ["cpu"]
    assert "ZeroDivisionError" in compiled.report.skipped_devices["picky"]


def test_driver_options_are_validated_by_the_drivers_own_type(device):
    class Own(pydantic.BaseModel, extra="forbid"):
        tile: int = 4

    seen = []
    device(options_type=Own, create_context=lambda self, _, settings: seen.append(settings.options))
    model = model_of(diamond, x=[5])
    for given_options in ({}, {"picky": {"tile": "8"}}, {"picky": Own(tile=2)}):
        nnhal.compile(model, options=on("picky", driver_options=given_options))
    assert seen == [{"tile": 4}, {"tile": 8}, {"tile": 2}]
    for wrong in (
        {"picky": {"tiles": 1}},
        {"pikcy": {}},
        {"reference": {"a": 1}},
        {"cpu": {"a": 1}},
    ):
        with pytest.raises(nnhal.InvalidArgumentError):
            nnhal.compile(model, options=on("picky", fallback=True, driver_options=wrong))


@pytest.mark.parametrize(("level", "whole"), [(1, False), (2, True)])
def test_a_driver_sees_no_attribute_value_beyond_its_feature_level(device, level, whole):
    weights = nnhal.Quantization((0.1,), (0,))
    data = np.arange(-12, 12, dtype=np.int8).reshape(3, 8)

    def layer(b, x):
        return b.dynamic_linear(x, b.constant(data, quantization=weights), scheme="uint7")

    driver = device(feature_level=level)
    model, x = model_of(layer, x=("float32", [2, 8])), np.linspace(-1, 2, 16).reshape(2, 8)
    y = nnhal.compile(model, options=on("picky", fallback=False))(x.astype("float32"))
    np.testing.assert_allclose(y, x @ data.T * 0.1, atol=0.1)
    names = {node.op.name for graph in driver.prepared for node in graph.nodes}
    assert names and ("DynamicLinear" in names) == whole
