"""Runs a file in LiteRT and in nnhal, and compares the two."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import nnhal

REFERENCE, XNNPACK = OpResolverType.BUILTIN_REF, OpResolverType.AUTO
PLAIN = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
HEAVY = {"Conv", "ConvTranspose", "Linear", "MatMul", "Lstm", "Gru", "DynamicConv", "DynamicLinear"}


def drive(interpreter, runs):
    """The outputs of each run, as a script written for LiteRT gets them."""
    results = []
    for feeds in runs:
        for detail, feed in zip(interpreter.get_input_details(), feeds, strict=True):
            if tuple(detail["shape"]) != feed.shape:
                interpreter.resize_tensor_input(detail["index"], feed.shape)
        interpreter.allocate_tensors()
        for detail, feed in zip(interpreter.get_input_details(), feeds, strict=True):
            interpreter.set_tensor(detail["index"], feed)
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        results.append([interpreter.get_tensor(detail["index"]) for detail in outputs])
    return results


def litert(content, runs, kernels=REFERENCE):
    return drive(Interpreter(model_content=content, experimental_op_resolver_type=kernels), runs)


def compiled_on(device, source):
    return nnhal.compile(source, options=nnhal.Options(devices=[device]))


def results_of(compiled, runs):
    names = [tensor.name for tensor in compiled.model.inputs]
    results = [compiled.run(dict(zip(names, feeds, strict=True))) for feeds in runs]
    return [[result[tensor.name] for tensor in compiled.model.outputs] for result in results]


def assert_heavy_operators_on(device, compiled):
    types = {op.name: op.type for op in compiled.model.ops}
    placed = [
        (name, partition.device)
        for partition in compiled.report.partitions
        for name in partition.ops
        if types[name] in HEAVY
    ]
    assert placed
    assert [name for name, where in placed if where.partition(":")[0] != device] == []


def assert_same(found, expected, steps=0, relative=1e-4):
    """Floats agree within `relative` of the largest magnitude, and integers within `steps`."""
    for ours, theirs in zip(found, expected, strict=True):
        for got, wanted in zip(ours, theirs, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype.kind == "f":
                largest = np.abs(wanted[np.abs(wanted) < 1e30]).max(initial=0)
                np.testing.assert_allclose(got, wanted, rtol=0, atol=relative * largest)
            elif steps:
                np.testing.assert_allclose(got.astype(int), wanted.astype(int), rtol=0, atol=steps)
            else:
                np.testing.assert_array_equal(got, wanted)


def assert_matches(content, runs, device, kernels=REFERENCE, **tolerance):
    expected = litert(content, runs, kernels)
    assert np.unique(np.concatenate([np.ravel(x) for run in expected for x in run])).size > 1
    compiled = compiled_on(device, content)
    assert_same(results_of(compiled, runs), expected, **tolerance)
    return compiled


def mean_errors(found, expected):
    """One for each output, over all runs."""
    return [
        np.mean(
            [np.abs(a[i].astype(float) - e[i]).mean() for a, e in zip(found, expected, strict=True)]
        )
        for i in range(len(expected[0]))
    ]


def assert_within_quantized_tolerance(content, runs, found):
    """The mean error is at most twice XNNPACK's, plus half a step.

    A float output has no step: it is allowed the tolerance of float models instead.
    """
    expected = litert(content, runs)
    errors = mean_errors(found, expected)
    peers = mean_errors(litert(content, runs, XNNPACK), expected)
    for i in range(len(errors)):
        wanted = np.stack([run[i] for run in expected])
        assert (found[0][i].dtype, found[0][i].shape) == (wanted.dtype, wanted.shape[1:])
        assert np.ptp(wanted.astype(float), axis=0).max() > 0
        slack = 1e-4 * np.abs(wanted).max() if wanted.dtype.kind == "f" else 0.5
        print(f"output {i}: mean error {errors[i]:.3g}, XNNPACK's {peers[i]:.3g}")
        assert errors[i] <= 2 * peers[i] + slack
