"""Small files with control flow, variables and signatures."""

import numpy as np

from tests.tflite_adapter.writing import RESOURCE, Writer, given, i32, result

BOOL, INT32 = result(bool), result(np.int32)
VECTOR = np.zeros(3, np.float32)


def handle(graph):
    return graph.op(
        "VAR_HANDLE", out=RESOURCE, options="VarHandle", container="", sharedName="total"
    )


def accumulate(graph, variable, x):
    total = graph.op(
        "ADD", graph.op("READ_VARIABLE", variable, out=result(shape=(3,))), x, options="Add"
    )
    graph.op("ASSIGN_VARIABLE", variable, total, out=[])
    return total


def initialize(writer, *graphs):
    first = writer.subgraph()
    first.op("ASSIGN_VARIABLE", handle(first), np.float32([1, 2, 3]), out=[])
    for graph in graphs:
        graph.op("CALL_ONCE", out=[], options="CallOnce", initSubgraphIndex=first.index)


def accumulator():
    """The signature `add` adds to a variable, and `scaled` reads it."""
    writer = Writer()
    add, scaled = writer.subgraph(), writer.subgraph()
    initialize(writer, add, scaled)
    x = add.add(given(VECTOR))
    total = accumulate(add, handle(add), x)
    writer.sign("add", add.gives(total), {"x": x}, {"total": total})
    factor = scaled.add(given(np.float32(0)))
    product = scaled.op("MUL", scaled.op("READ_VARIABLE", handle(scaled)), factor, options="Mul")
    writer.sign("scaled", scaled.gives(product), {"factor": factor}, {"product": product})
    return writer.content()


def conditional_update():
    """Adds `x` to a variable or only negates `x`, then also gives the variable."""
    writer = Writer()
    main, then, otherwise = (writer.subgraph() for _ in range(3))
    initialize(writer, main)
    then.gives(accumulate(then, handle(then), given(VECTOR)))
    otherwise.gives(otherwise.op("NEG", given(VECTOR)))
    branches = {"thenSubgraphIndex": then.index, "elseSubgraphIndex": otherwise.index}
    y = main.op("IF", given([True]), given(VECTOR), options="If", **branches)
    main.gives(y, main.op("READ_VARIABLE", handle(main)))
    return writer.content()


def growing_loop():
    """`count` times: adds `x` to a variable, and appends the total to a list."""
    writer = Writer()
    main, test, body = (writer.subgraph() for _ in range(3))
    initialize(writer, main)
    count, *_ = (test.add(given(like)) for like in (i32(0), VECTOR, VECTOR))
    test.gives(test.op("GREATER", count, i32(0), out=BOOL))
    count, totals, x = (body.add(given(like)) for like in (i32(0), VECTOR, VECTOR))
    totals = body.op(
        "CONCATENATION", totals, accumulate(body, handle(body), x), options="Concatenation"
    )
    body.gives(body.op("SUB", count, i32(1), out=INT32, options="Sub"), totals, x)
    parts = {"condSubgraphIndex": test.index, "bodySubgraphIndex": body.index}
    start = given(i32(0)), VECTOR, given(VECTOR)
    main.gives(
        main.op("WHILE", *start, out=[INT32, result(), result()], options="While", **parts)[1]
    )
    return writer.content()


def composite(calls=1):
    writer = Writer()
    main, inner = writer.subgraph(), writer.subgraph()
    inner.gives(inner.op("TANH", inner.op("SQUARE", given(VECTOR))))
    y = main.op(
        "STABLEHLO_COMPOSITE",
        given(VECTOR),
        options="StableHLOComposite",
        decompositionSubgraphIndex=calls,
    )
    main.gives(y).table.operators[0].builtinOptions2.name = "example.squash"
    return writer.content()


def scrambled():
    """Inputs `x0` to `x10` and outputs `z`, `a` and `m`, which the signature lists sorted."""
    writer = Writer()
    g = writer.subgraph()
    inputs = {f"x{i}": g.add(given(VECTOR)) for i in range(11)}
    outputs = {
        "z": g.op("SUB", inputs["x2"], inputs["x10"], options="Sub"),
        "a": g.op("ADD_N", *inputs.values()),
        "m": g.op("NEG", inputs["x1"]),
    }
    g.gives(*outputs.values())
    writer.sign("serving_default", g, dict(sorted(inputs.items())), dict(sorted(outputs.items())))
    return writer.content()
