"""Checks for the unit tests of a custom operator. Each raises `AssertionError`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import numpy.typing as npt

import nnhal
from nnhal import ops
from nnhal.driver import (
    Array,
    Deviation,
    Graph,
    Node,
    OpenDevice,
    Value,
    evaluate,
    float_info,
    graph_of,
    is_float,
)
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.catalog import Spec
from nnhal_conformance.cases.narrowing import narrowed
from nnhal_conformance.verification.comparison import Fault, compare
from nnhal_conformance.verification.expectation import expect

__all__ = ["check_case", "check_declarations", "check_decomposition", "devices_with_kernels"]

# The suite's first cases of an operator that are small.
_INDICES = (1, 2, 3, 4, 6, 7, 9, 12, 13, 17, 18)


def devices_with_kernels(definition: type[ops.Operator]) -> list[str]:
    """The first device of each driver that has a kernel, and can be used here."""
    found = []
    for kernel in definition.kernels:
        with suppress(nnhal.DeviceUnavailableError):
            found.append(OpenDevice(kernel.driver).info.name)
    return found


def check_case(
    op: ops.Operator,
    inputs: Sequence[npt.ArrayLike],
    outputs: Sequence[npt.ArrayLike] | None = None,
    *,
    device: str,
) -> None:
    """The device gives the reference's results, which are `outputs` if those are given."""
    arrays = tuple(np.array(x, order="C") for x in inputs)
    b = nnhal.Builder()
    values = (b.input(f"x{i}", x.dtype, x.shape) for i, x in enumerate(arrays))
    case = Case(graph_of(_finished(b, b.apply(op, *values))), arrays)
    if outputs is not None:
        for found, wanted in zip(evaluate(case.graph.nodes[0], arrays), outputs, strict=True):
            _require_close(found, np.asarray(wanted))
    if reason := _run(OpenDevice(device), case):
        raise AssertionError(f"{device} refuses the case: {reason}")


def check_declarations(definition: type[ops.Operator], *, device: str) -> None:
    """The device's kernel takes each element type that it declares, and reads each layout."""
    opened = OpenDevice(device)
    kernel = definition.kernel_for(opened.info.driver)
    assert kernel is not None, f"{definition.name} has no kernel for {device}"
    names = [operand.name for operand in definition.operands()]
    layouts = [kernel.layouts.get(name, "dense") for name in names]
    for dtype in kernel.dtypes:
        reasons = [_run(opened, case, layouts) for case in _cases(definition, str(dtype))]
        assert not all(reasons), f"{device} refuses every case on {dtype}: {set(reasons)}"


def check_decomposition(definition: type[ops.Operator]) -> None:
    """The decomposition, if there is one, gives the reference's results on generated cases."""
    options = nnhal.Options(devices=["reference"], fallback=False)
    for dtype in definition.dtypes:
        for case in _cases(definition, str(dtype)):
            (node,) = case.graph.nodes
            if not isinstance(node.op, ops.Composite):
                return
            b = nnhal.Builder()
            given = zip(case.graph.inputs, case.inputs, strict=True)
            values = {x: b.input(f"x{i}", x.dtype, x.shape) for i, (x, _) in enumerate(given)}
            try:
                results = node.op.decompose(b, *(values.get(x, x) for x in node.inputs))
            except nnhal.UnsupportedError:
                continue
            model = _finished(
                b, _wanted(case, [results] if isinstance(results, Value) else results)
            )
            named = {f"x{i}": x for i, x in enumerate(case.inputs)}
            with nnhal.compile(model, options=options) as compiled:
                _judge(case, lambda: [*compiled.run(named).values()], "the decomposition")  # noqa: B023


def _cases(definition: type[ops.Operator], type: str) -> Iterator[Case]:
    return (Spec(definition.name, type, index).draw(0)[0] for index in _INDICES)


def _wanted(case: Case, results: Sequence[Value]) -> list[Value]:
    """Those of the operator's `results` that are the case's outputs."""
    own = dict(zip(case.graph.nodes[0].outputs, results, strict=True))
    return [own[value] for value in case.graph.outputs]


def _finished(b: nnhal.Builder, outputs: Sequence[Value]) -> nnhal.Model:
    for i, value in enumerate(outputs):
        b.output(f"y{i}", value)
    return b.build()


def _require_close(found: Array, wanted: Array) -> None:
    assert found.shape == wanted.shape, f"the reference gives {found.shape}, not {wanted.shape}"
    if not is_float(found.dtype):
        return np.testing.assert_array_equal(found, wanted, "the reference differs")
    share = max(1e-5, 4 * float(float_info(found.dtype).eps))
    least = share * float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    return np.testing.assert_allclose(found, wanted, share, least, err_msg="the reference differs")


def _as_view(b: nnhal.Builder, name: str, x: Array, layout: str) -> tuple[Value, Array]:
    """A value equal to `x` that a driver can make with no copy, and the input for it."""
    if layout == "dense" or x.ndim < 1 + (layout == "rows") or not x.size:
        return b.input(name, x.dtype, x.shape), x
    if layout == "rows":
        wider = np.concatenate([x, x[..., :1]], axis=-1)
        return b.narrow(b.input(name, x.dtype, wider.shape), x.ndim - 1, 0, x.shape[-1]), wider
    sparse = np.repeat(x.T, 2, axis=0)
    picked = b.slice_axis(b.input(name, x.dtype, sparse.shape), 0, step=2)
    return b.transpose(picked, perm=range(x.ndim)[::-1]), sparse


def _viewing(case: Case, layouts: Sequence[str]) -> tuple[Graph, list[Array]]:
    node: Node = case.graph.nodes[0]
    b, arrays = nnhal.Builder(), case.evaluated()
    views = [
        _as_view(b, f"x{i}", arrays[x], layouts[min(i, len(layouts) - 1)])
        for i, x in enumerate(node.inputs)
    ]
    results = b.apply(node.op, *(value for value, _ in views))
    inputs = [np.array(array, order="C") for _, array in views]
    return graph_of(_finished(b, _wanted(case, results))), inputs


def _run(device: OpenDevice, case: Case, layouts: Sequence[str] = ()) -> str | None:
    """The device's reason, if it refuses."""
    deviations = device.traits().deviations
    case = narrowed(case, deviations)
    graph, inputs = (
        _viewing(case, layouts) if set(layouts) - {"dense"} else (case.graph, case.inputs)
    )
    if reason := next(filter(None, device.support(graph)), None):
        return reason
    _judge(case, lambda: device.context().prepare(graph).run(inputs), device.info.name, deviations)
    return None


def _judge(
    case: Case,
    run: Callable[[], Sequence[Array]],
    subject: str,
    deviations: Deviation = Deviation.NONE,
) -> None:
    try:
        expected = expect(case, deviations)
    except nnhal.InvalidArgumentError:
        # The system tests check that bad data is reported.
        return
    for index, (found, wanted) in enumerate(zip(run(), expected, strict=True)):
        name = f"output {index} of {subject}"
        kinds = [(x.dtype, x.shape) for x in (found, wanted.rounded)]
        assert kinds[0] == kinds[1], f"{name} is {kinds[0]}, not {kinds[1]}:\n{case.describe()}"
        try:
            compare(found, wanted, name)
        except Fault as fault:
            raise AssertionError(f"{fault}\n{case.describe()}") from None
