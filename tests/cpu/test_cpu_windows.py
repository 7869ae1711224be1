import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st


@st.composite
def geometries(draw):
    """Spatial sizes, a window that fits them, and the attributes."""
    rank = draw(st.integers(1, 3))

    def each(*choices):
        return [draw(st.sampled_from(choices)) for _ in range(rank)]

    window = each(1, 2, 3, 3, 5, 7) if rank < 3 else each(1, 2, 3)
    attributes = {"strides": each(1, 1, 2, 3), "dilations": each(1, 1, 1, 2)}
    attributes |= {"before": each(0, 0, 1, 3), "after": each(0, 0, 1, 3)}
    spare = each(*[(0, 40, 600), (0, 3, 9, 18), (0, 3)][rank - 1])
    axes = zip(
        window, spare, *(attributes[n] for n in ("dilations", "before", "after")), strict=True
    )
    return [max(1, (w - 1) * d + 1 - a - b) + n for w, n, d, a, b in axes], window, attributes


# Groups, and the input and output channels of each.
channels = st.sampled_from(
    [
        (1, 1, 5),
        (1, 3, 32),
        (1, 20, 70),
        (1, 90, 17),
        (3, 4, 6),
        (19, 1, 1),
        (32, 1, 1),
        (5, 1, 2),
        (70, 1, 1),
        (8, 2, 2),
        (4, 4, 4),
        (4, 8, 8),
        (2, 17, 19),
    ]
)


@settings(max_examples=120)
@given(geometries(), channels, st.booleans())
def test_convolution_with_its_epilogue(bench, isa, geometry, channels, constant):
    (sizes, window, attributes), (groups, inputs, outputs) = geometry, channels
    weights = bench.normal(groups * outputs, *window, inputs)

    def build(b, x, given_weights, bias):
        taken = b.constant(weights) if constant else given_weights
        plain = b.conv(x, taken, groups=groups, **attributes)
        fused = b.add(b.conv(x, taken, bias, groups=groups, **attributes), b.abs(plain))
        return [
            plain,
            b.neg(b.clamp(fused, low=-1) if constant else b.leaky_relu(fused, alpha=0.5)),
        ]

    x = bench.normal(2, *sizes, groups * inputs)
    bench.agrees(build, x, weights, bench.normal(groups * outputs), tolerance=5e-6)


@pytest.mark.parametrize(
    ("taps", "stride", "dilation"),
    [(1, 1, 1), (11, 1, 1), (9, 2, 1), (7, 2, 1), (4, 3, 1), (3, 1, 4)],
)
@pytest.mark.parametrize("multiplier", [1, 3, 4])
def test_depthwise_windows_of_any_width(bench, isa, taps, stride, dilation, multiplier):
    weights, reach = bench.normal(19 * multiplier, 3, taps, 1), taps // 2 * dilation
    steps = {"strides": [stride] * 2, "dilations": [1, dilation]}

    def build(b, x):
        pads = {"before": [1, reach], "after": [1, reach]}
        return b.tanh(b.conv(x, b.constant(weights), groups=19, **steps, **pads))

    bench.agrees(build, bench.normal(2, 4, 61, 19) / 4, tolerance=5e-6)


@given(geometries(), channels.filter(lambda c: c[0] == 1 or c[1] > 1), st.integers(0, 2))
def test_transposed_convolution(bench, isa, geometry, channels, extension):
    (sizes, window, attributes), (groups, inputs, outputs) = geometry, channels
    attributes["after"] = [pad - extension for pad in attributes["after"]]
    axes = zip(sizes, window, *attributes.values(), strict=True)
    assume(all((n - 1) * s + (w - 1) * d + 1 > a + b for n, w, s, d, a, b in axes))
    weights = bench.normal(groups * outputs, *window, inputs)

    def build(b, x, given_weights, bias):
        return [
            b.conv_transpose(x, given_weights, groups=groups, **attributes),
            b.abs(b.conv_transpose(x, b.constant(weights), bias, groups=groups, **attributes)),
        ]

    x = bench.normal(2, *sizes, groups * inputs)
    bench.agrees(build, x, weights, bench.normal(groups * outputs), tolerance=5e-6)


@pytest.mark.parametrize("window", [(2, 2), (1, 3), (4, 4)])
@pytest.mark.parametrize("channels", [(1, 140, 19), (2, 3, 16), (1, 16, 1)])
def test_transposed_convolution_whose_windows_tile_the_output(bench, isa, window, channels):
    groups, inputs, outputs = channels
    weights = bench.normal(groups * outputs, *window, inputs)

    def build(b, x, bias):
        def layer():
            return b.conv_transpose(x, b.constant(weights), bias, groups=groups, strides=window)

        return [b.leaky_relu(layer(), alpha=0.5), b.clamp(layer(), low=0)]

    x = bench.normal(2, 3, 101, groups * inputs)
    bench.agrees(build, x, bench.normal(groups * outputs), tolerance=5e-6)


@given(geometries(), st.sampled_from([1, 19, 70]), st.booleans())
def test_pooling(bench, isa, geometry, channels, counted):
    sizes, window, attributes = geometry
    x = bench.normal(2, *sizes, channels) - 2
    x[bench.random.random(x.shape) < 0.01] = np.nan
    for data in (x, bench.random.integers(-99, 9, x.shape).astype(np.int8)):
        bench.agrees(lambda b, x: b.max_pool(x, window=window, **attributes), data)
    if counted:
        attributes["counted_before"] = attributes["before"]
    bench.agrees(lambda b, x: b.average_pool(x, window=window, **attributes), x, tolerance=1e-6)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(1, 14)), min_size=1, max_size=3),
    st.sampled_from(["half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["floor", "ceil", "half_up", "half_down"]),
    st.sampled_from([1, 3, 20]),
    st.booleans(),
)
def test_resizing(bench, isa, mode, axes, coordinates, rounding, channels, stepped):
    sizes, shape = zip(*axes, strict=True)
    attributes = {"coordinates": coordinates, "rounding": rounding}
    attributes["steps"] = [1 / 1.5] * len(axes) * stepped
    x = bench.normal(2, *sizes, channels)
    bench.agrees(lambda b, x: b.resize(x, shape=shape, mode=mode, **attributes), x, tolerance=2e-6)


@pytest.mark.parametrize("shape", [(1, 7, 8, 17), (1, 14, 14, 16), (2, 9, 31, 35), (1, 50, 45, 20)])
@pytest.mark.parametrize("padding", [0, 1, 2])
@pytest.mark.parametrize("outlier", [0, np.inf, np.nan])
def test_winograd_spreads_no_infinity_or_nan(bench, isa, shape, padding, outlier):
    weights, pads = bench.normal(70, 3, 3, shape[-1]), [padding] * 2

    def build(b, x, bias):
        def conv(*bias):
            return b.conv(x, b.constant(weights), *bias, before=pads, after=pads)

        return b.leaky_relu(b.add(b.clamp(conv(), low=0), conv(bias)), alpha=0.5)

    x = bench.normal(*shape)
    x[0, 4, 5, 6] = outlier
    bench.agrees(build, x, bench.normal(70), tolerance=5e-6)


@pytest.mark.parametrize("channels", [(3, 16, 16), (2, 35, 70), (12, 4, 4)])
@pytest.mark.parametrize("outlier", [np.inf, 1e20])
def test_groups_keep_to_their_own_channels(bench, isa, channels, outlier):
    groups, inputs, outputs = channels
    weights, x = (
        bench.normal(groups * outputs, 3, 3, inputs),
        bench.normal(1, 20, 23, groups * inputs),
    )
    x[0, 4, 5, inputs + 1] = outlier
    graph = bench.graph(
        lambda b, x: b.conv(x, b.constant(weights), groups=groups, before=[1, 1], after=[1, 1]), x
    )
    found, expected = bench.run(graph, [x])[0], bench.expected(graph, [x])[0]
    reached = abs(expected) > 1e10
    assert reached.sum() == 9 * outputs
    np.testing.assert_allclose(found[~reached], expected[~reached], rtol=0, atol=4e-4)
    np.testing.assert_allclose(found[reached], expected[reached], rtol=0, atol=1e15)


@settings(max_examples=40)
@given(st.data(), st.sampled_from([(2, 9, 11), (1, 21, 24), (1, 1, 1), (1, 90, 70)]))
def test_layers_read_and_write_parts_of_the_channels_in_place(bench, isa, data, image):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    def layer(b, x):
        channels, size = x.shape[-1], pick(1, 3)
        pads = {"before": [size // 2] * 2, "after": [size // 2] * 2}
        kind = pick("conv", "conv", "depthwise", "transposed", "pool", "mean", "part", "residual")
        if kind in ("pool", "mean"):
            return (b.max_pool if kind == "pool" else b.average_pool)(x, window=[size] * 2, **pads)
        if kind == "part":
            return b.narrow(x, 3, channels // 2, channels - channels // 2)
        groups = channels if kind == "depthwise" else 1
        outputs = {"depthwise": channels * pick(1, 2), "residual": channels}.get(kind) or pick(
            5, 24
        )
        shape = (outputs, size, size, channels // groups)
        weights = b.constant(bench.normal(*shape) / np.float32(size * shape[-1] ** 0.5))
        apply = b.conv_transpose if kind == "transposed" and channels > 1 else b.conv
        y = apply(x, weights, groups=groups, **pads)
        return b.add(y, x) if kind == "residual" else b.tanh(y)

    def build(b, x):
        values = [b.neg(x)]
        for _ in range(pick(1, 2)):
            parts = [layer(b, pick(*values[-3:])) for _ in range(2)]
            values += [*parts, b.concat(*parts, pick(*parts, *values), axis=3)]
        return list(dict.fromkeys([layer(b, values[-1]), layer(b, pick(*values)), pick(*values)]))

    bench.agrees(build, bench.normal(*image, pick(3, 16)), tolerance=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_layers_on_large_images_run_in_bands(bench, seed):
    random = np.random.default_rng(seed)

    def build(b, x):
        def conv(x, outputs, size, groups=1, **attributes):
            weights = bench.normal(outputs, size, size, x.shape[-1] // groups) / np.float32(
                size * 2
            )
            return b.conv(x, b.constant(weights), groups=groups, **attributes)

        def window():
            strides, dilations = ([int(random.choice([1, 1, 2])), 1] for _ in range(2))
            before, after = random.integers(0, 6, (2, 2)).tolist()
            return {"strides": strides, "dilations": dilations, "before": before, "after": after}

        x = conv(b.clamp(conv(x, 32, 3, **window()), low=0), 32, 3, groups=32, **window())
        x = b.average_pool(x, window=[3, 2], before=[1, 0])
        x = conv(conv(x, 24, 1, groups=2, **window()), 12, 1)
        expanded = conv(conv(x, 70, 1), 70, 5, groups=70, before=[2, 2], after=[2, 2])
        return b.add(conv(expanded, 12, 1), x)

    bench.agrees(build, bench.normal(2, 200, 40, 3), tolerance=5e-6)


@pytest.mark.parametrize("shape", [(2, 1, 1, 24), (24,), (2, 1, 1, 1), (), (1, 70, 1, 24)])
def test_gates_and_slopes_by_channel_run_in_bands(bench, shape):
    def build(b, x, terms):
        def conv(x):
            return b.conv(x, b.constant(bench.normal(24, 1, 1, 24) / 5))

        return b.add(b.prelu(conv(b.tanh(b.mul(terms, conv(b.mul(x, terms))))), terms), terms)

    bench.agrees(build, bench.normal(2, 70, 41, 24), bench.normal(*shape), tolerance=5e-6)


@pytest.mark.parametrize("shape", [(2, 35, 82, 24), (1, 70, 82, 24), (2, 70, 82, 12)])
def test_layers_on_either_side_of_a_reshape_agree_on_their_rows(bench, shape):
    def build(b, x):
        x = b.reshape(b.conv(x, b.constant(bench.normal(24, 1, 1, 8))), shape=shape)
        return b.max_pool(b.clamp(x, low=0), window=[3, 3])

    bench.agrees(build, bench.normal(2, 70, 41, 8), tolerance=5e-6)
