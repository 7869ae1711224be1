"""Small ONNX models, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import nnhal

onnxruntime.set_default_logger_severity(4)
OPTIONS = nnhal.Options(devices=["cpu"], threads=1)
HEAVY = {
    "Attention",
    "Conv",
    "ConvTranspose",
    "Gru",
    "Linear",
    "Lstm",
    "MatMul",
    "DynamicConv",
    "DynamicLinear",
}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def integers(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def parse(text, opset=21, **weights):
    """A model from ONNX's text syntax, with these arrays as initializers."""
    imports = f'["": {opset}, "com.microsoft": 1, "local": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}>\n{text}")
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def single(operator, inputs, *, opset=21, outputs=1, stored=(), symbolic=False, **attributes):
    """A model of one node and its feed. The inputs at the positions `stored` are initializers."""
    domain, _, operator = operator.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    weights = [numpy_helper.from_array(arrays.pop(names[i]), names[i]) for i in stored if names[i]]
    infos = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [f"d{axis}" for axis in range(x.ndim)] if symbolic and name == "x0" else x.shape,
        )
        for name, x in arrays.items()
    ]
    results = [helper.make_empty_tensor_value_info(f"y{i}") for i in range(outputs)]
    node = helper.make_node(operator, names, [y.name for y in results], domain=domain, **attributes)
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "single", infos, results, weights)
    return helper.make_model(graph, opset_imports=imports, ir_version=10), arrays


def expected(model, feed, optimize=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feed)


def assert_close(actual, wanted, tolerance=1e-4, steps=0):
    """Floats agree within `tolerance` of the largest magnitude, and integers within `steps`."""
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
    if wanted.dtype.kind == "f":
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * float(largest))
    elif steps:
        assert np.abs(actual.astype(np.int64) - wanted).max() <= steps
    else:
        np.testing.assert_array_equal(actual, wanted)


def assert_heavy_on_cpu(compiled):
    heavy = {op.name for op in compiled.model.ops if op.type in HEAVY}
    elsewhere = {op for p in compiled.report.partitions if p.device != "cpu" for op in p.ops}
    assert heavy
    assert not heavy & elsewhere, compiled.report


def check(model, *feeds, **tolerances):
    """Asserts that nnhal gives what ONNX Runtime gives for each feed. Gives the compiled model."""
    compiled = nnhal.compile(model, options=OPTIONS)
    for feed in feeds:
        results = compiled.run(feed).values()
        for actual, wanted in zip(results, expected(model, feed), strict=True):
            assert_close(actual, wanted, **tolerances)
    return compiled


def types_in(compiled):
    return {op.type for op in compiled.model.ops}
