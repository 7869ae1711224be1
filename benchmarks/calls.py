"""What the executor itself costs, on models that compute next to nothing."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import nnhal
from benchmarks.bench import Bench, checked_error
from benchmarks.runtimes import Inputs
from benchmarks.timing import interleaved

_CALLS, _ROUNDS, _WIDTH = 200, 2000, 32
_HEADER = '<ir_version: 9, opset_import: ["" : 17]>'
_LOOP = """loop (int64 count, float[1, 8] x) => (float[1, 8] y) {
    y = Loop(count, "", x) <body = step (int64 i, bool go, float[1, 8] h)
    => (bool on, float[1, 8] next) {
        on = Identity(go)
        half = Mul(h, rate)
        sum = Add(half, x)
        next = Tanh(sum)
    }>
}"""
# Positions, attention and a feed-forward layer.
_SEQUENCE = f"""block (float[1, n, {_WIDTH}] x) => (float[1, n, {_WIDTH}] y)
<int64[1] zero = {{0}}> {{
    length = Shape<start = 1, end = 2>(x)
    positions = Slice(table, zero, length)
    h = Add(x, positions)
    q = MatMul(h, wq)
    k = MatMul(h, wk)
    keys = Transpose<perm = [0, 2, 1]>(k)
    scores = MatMul(q, keys)
    weights = Softmax<axis = -1>(scores)
    mixed = MatMul(weights, h)
    hidden = MatMul(mixed, wo)
    active = Relu(hidden)
    y = Add(active, h)
}}"""


def _normal(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _cases() -> Iterator[tuple[str, str, dict[str, Any], Sequence[Inputs]]]:
    """Each one's name, its graph in ONNX's text form, its weights, and a block of calls."""
    x = _normal(1, 8)
    relu = "relu (float[1, 8] x) => (float[1, 8] y) { y = Relu(x) }"
    yield "Relu [1, 8]", relu, {}, [{"x": x}] * _CALLS
    add = "add (float[n, 8] a, float[n, 8] b) => (float[n, 8] y) { y = Add(a, b) }"
    yield "Add [n, 8]", add, {}, [{"a": x, "b": x}] * _CALLS
    inputs = {"count": np.array(_ROUNDS), "x": x}
    yield f"a loop of {_ROUNDS:,} rounds", _LOOP, {"rate": np.array(0.5, np.float32)}, [inputs]
    weights = {f"w{n}": _normal(_WIDTH, _WIDTH, seed=i) / 6 for i, n in enumerate("qko")}
    # More lengths than nnhal keeps prepared, so it meets each as a new one every time.
    lengths = [{"x": _normal(1, length, _WIDTH)} for length in range(1, 41)]
    yield "a new length on every call", _SEQUENCE, weights | {"table": _normal(64, _WIDTH)}, lengths


def _session(text: str, weights: dict[str, Any], threads: int) -> tuple[Any, Any]:
    import onnx
    import onnxruntime

    source = onnx.parser.parse_model(_HEADER + text)
    source.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    data, providers = source.SerializeToString(), ["CPUExecutionProvider"]
    return source, onnxruntime.InferenceSession(data, options, providers=providers)


def _each(call: Callable[[Inputs], object], block: Sequence[Inputs]) -> None:
    for inputs in block:
        call(inputs)


def calls(bench: Bench) -> None:
    """the cost of a call, of state, of a loop and of a new length, against ONNX Runtime"""
    options = nnhal.Options(devices=["cpu"], fallback=False, threads=bench.threads)
    rows = []

    def compare(
        name: str, compiled: Any, peer: Callable[[Inputs], Any], block: Sequence[Inputs]
    ) -> None:
        for inputs in (block[0], block[-1]):
            checked_error("nnhal", lambda x: [*compiled.run(x).values()], inputs, peer(inputs)[0])
        blocks = {"nnhal": partial(_each, compiled.run, block), "peer": partial(_each, peer, block)}
        ours, theirs = (
            t.p10 * 1e3 / len(block) for t in interleaved(blocks, bench.rounds).values()
        )
        row = {"model": name, "nnhal, µs": ours, "onnxruntime, µs": theirs}
        rows.append(row | {"nnhal / onnxruntime": ours / theirs})

    for name, text, weights, block in _cases():
        source, session = _session(text, weights, bench.threads)
        compare(name, nnhal.compile(source, options=options), partial(session.run, None), block)

    # ONNX has no state, so its caller feeds the result back.
    b, state = nnhal.Builder(), {"total": np.zeros((1, 8), np.float32)}
    total = b.state("total", state["total"])
    b.update(total, following := b.add(total, b.input("x", "float32", [1, 8])))
    b.output("y", following)
    text = "sum (float[1, 8] x, float[1, 8] total) => (float[1, 8] y) { y = Add(total, x) }"
    session = _session(text, {}, bench.threads)[1]

    def step(inputs: Inputs) -> Any:
        state["x"] = inputs["x"]
        (state["total"],) = results = session.run(None, state)
        return results

    compiled = nnhal.compile(b.build(), options=options)
    compare("Add [1, 8] with state", compiled, step, [{"x": _normal(1, 8)}] * _CALLS)
    bench.show("the cost of a call", rows)
