"""Each operator after each other one, and many times over where drivers fuse the two.

Sizes are most often equal on all axes. Only then does a rewrite that mistakes one axis for another
give the right shape, and so pass a compiler's own checks.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import is_float
from nnhal.ops import Draw, Form, Operand, Sample
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.graphs import Chain

_MOVES = "Transpose Reshape Slice Pad Broadcast Concat"
_PRODUCTS = "Conv Linear MatMul"
_REDUCTIONS = "ReduceSum ReduceMean ReduceMax MaxPool AveragePool"
_ARITHMETIC = "Add Sub Mul Div"
_BY_CHANNEL = (*_ARITHMETIC.split(), "Prelu")
_LAYERS = "ConvTranspose Resize Softmax LayerNorm"
_EXACT = f"{_MOVES} Gather Select Neg Abs Maximum Minimum Clamp MaxPool ReduceMax ReduceMin"
_ANY = f"""{_EXACT} {_PRODUCTS} {_REDUCTIONS} {_ARITHMETIC} {_LAYERS} BatchNorm GroupNorm RmsNorm
    LogSoftmax Attention Prelu LeakyRelu Sigmoid Silu Gelu HardSwish Tanh Exp Log Sqrt Rsqrt Pow"""
_JUMPS = "ArgMax TopK Cast Less Round Floor"
_EPILOGUES = f"{_ARITHMETIC} Maximum Clamp Prelu BatchNorm Transpose Reshape Slice Pad Concat"
_ACTIVATIONS = "LeakyRelu Elu HardSigmoid Gelu Sigmoid Tanh Silu HardSwish"
_INTEGERS = f"""{_ARITHMETIC} FloorDiv Mod Rem Maximum Neg Abs ShiftLeft ShiftRight BitwiseAnd
    ReduceSum MatMul"""

# Producers, consumers, and how often each pair of them comes on float32.
_FUSED = (
    (_MOVES, f"{_MOVES} {_PRODUCTS} {_REDUCTIONS} {_LAYERS} Add Mul Gather Attention", 6),
    ("Pad", "Conv MaxPool AveragePool Pad", 24),
    ("Add Sub Mul BatchNorm", "Conv MaxPool AveragePool", 10),
    (_PRODUCTS, _EPILOGUES, 10),
    (_PRODUCTS, "Add Sub Mul", 20),
    ("Conv", "Slice Concat Pad", 20),
    ("Slice Concat", "Conv Slice Concat", 12),
    (f"{_PRODUCTS} ConvTranspose Add", _ACTIVATIONS, 3),
    (_PRODUCTS, f"{_PRODUCTS} {_REDUCTIONS} Softmax LayerNorm", 3),
    (f"{_REDUCTIONS} {_LAYERS} BatchNorm GroupNorm", _EPILOGUES, 4),
    ("ReduceSum ReduceMean ReduceMax ConvTranspose", "Add Sub Mul", 12),
    (_REDUCTIONS, _REDUCTIONS, 4),
    (f"{_ARITHMETIC} BatchNorm Clamp Neg", f"{_PRODUCTS} {_REDUCTIONS} {_LAYERS} ArgMax", 5),
    (f"{_ARITHMETIC} Clamp LeakyRelu Maximum", f"{_ARITHMETIC} Clamp LeakyRelu Minimum", 5),
)
# The share of those on other types.
_FEWER = {"float32": 1, "qint8": 4, "quint8": 12, "float16": 12}
TYPES = (*_FEWER, "int32", "uint8")
_PER_CASE, _ATTEMPTS = 4, 12


@dataclass(frozen=True)
class Pair:
    """`perm` is that of the transpose. With `right`, the result is a product's right operand.

    A `reduction` is the producer itself, on an input of `rank`, and a constant vector follows it.
    """

    producer: str
    consumer: str
    perm: tuple[int, ...] = ()
    right: bool | None = None
    equal: bool | None = None
    reduction: ops.Operator | None = None
    rank: int = 0


def _each(producers: str, consumers: str) -> Iterator[Pair]:
    names = (dict.fromkeys(side.split()) for side in (producers, consumers))
    return itertools.starmap(Pair, itertools.product(*names))


def _transposes(thorough: bool) -> Iterator[Pair]:
    for rank, equal in itertools.product((2, 3, 4), (True, False)[: 1 + thorough]):
        for perm in list(itertools.permutations(range(rank)))[1:]:
            yield from (Pair("Transpose", "MatMul", perm, right, equal) for right in (False, True))
            yield Pair("MatMul", "Transpose", perm, None, equal)
            others = "Linear Conv Softmax ReduceMean Add Reshape Transpose Concat Slice"
            for other in others.split() * thorough:
                yield Pair("Transpose", other, perm, None, equal)
            for other in ("Linear", "Conv") * (thorough and equal):
                yield Pair(other, "Transpose", perm, None, equal)


def _reductions() -> Iterator[Pair]:
    consumers = itertools.cycle(("Add", "Mul", "Sub", "Add", "Mul", "Div", "Maximum"))
    for kind, rank in itertools.product((ops.ReduceMean, ops.ReduceSum, ops.ReduceMax), (2, 3, 4)):
        subsets = (s for n in range(1, rank) for s in itertools.combinations(range(rank), n))
        for axes, keep, _ in itertools.product(subsets, (False, True), range(2)):
            op = kind(axes=axes, keep_dims=keep)
            yield Pair(kind.name, next(consumers), equal=True, reduction=op, rank=rank)


@cache
def pairs(type: str) -> list[Pair]:
    """All that are tried on the type."""
    if type not in _FEWER:
        found = list(_each(_INTEGERS, f"{_INTEGERS} Cast Less"))
    else:
        found = [pair for *sides, count in _FUSED for pair in _each(*sides) for _ in range(count)]
        found = found[:: _FEWER[type]] + list(_transposes(type == "float32"))
        if type == "float32":
            found += [*_reductions(), *_each(_ANY, _ANY), *_each(_EXACT, _JUMPS)]

    def possible(pair: Pair) -> bool:
        producer, consumer = ops.OPERATORS[pair.producer], ops.OPERATORS[pair.consumer]
        exact = type not in _FEWER or (type[0] != "q" and pair.producer in _EXACT.split())
        typed = type in producer.case_types() and type in consumer.case_types()
        return typed and (consumer.continuous or exact)

    return list(filter(possible, found))


def count(type: str) -> int:
    """The number of cases."""
    return math.ceil(len(pairs(type)) / _PER_CASE)


def in_case(type: str, index: int) -> list[Pair]:
    """Several share a graph, since preparing one is what takes a device long."""
    return pairs(type)[index % count(type) :: count(type)]


def paired(draw: Draw) -> Case:
    net, form, also = Chain(draw), draw.form, []
    for pair in in_case(draw.type, draw.turn):
        for _ in range(_ATTEMPTS):
            before, draw.form = len(net.nodes), form
            with suppress(nnhal.InvalidModelError, nnhal.InvalidArgumentError):
                also += _add(net, pair)
                break
            del net.nodes[before:]
    if not net.nodes:
        raise nnhal.InvalidModelError("no graph came of it")
    return net.case(*also)


def _add(net: Chain, pair: Pair) -> list[Operand]:
    """Adds the pair, and gives the inner results that are outputs too."""
    draw, x = net.draw, _start(net.draw, pair)
    # A fused kernel must carry a NaN along as its parts would.
    nan = is_float(x.data.dtype) and draw.chance(0.12)
    if nan:
        x.data.flat[draw.integer(0, x.data.size - 1)] = math.nan

    def added(given: Operand, sample: Sample) -> Operand:
        draw.given = given
        if not (made := net.extend(sample, nan)):
            raise nnhal.InvalidModelError("the operator does not suit its input")
        draw.earlier += [given]
        return made[0]

    def after(given: Operand, name: str, perm: tuple[int, ...], right: bool | None) -> Operand:
        draw.given = given
        return added(given, _sample(net, name, perm, right))

    draw.earlier = []
    if pair.reduction and x.rank == pair.rank:
        y = added(x, Sample(pair.reduction, x))
        vector = draw.parameter([max(y.shape[-1], x.shape[-1] * draw.chance(0.5))], 0.5, 2)
        vector.constant = True
        added(y, Sample(ops.OPERATORS[pair.consumer](), y, vector))
        return []
    inner = after(x, pair.producer, pair.perm, False)
    perm = () if pair.producer == "Transpose" else pair.perm
    y = after(inner, pair.consumer, perm, pair.right)
    with suppress(nnhal.InvalidModelError, nnhal.InvalidArgumentError):
        manner = draw.pick(*["two"] * 5, "again", "epilogue", "second reader")
        if manner == "again":
            after(y, pair.producer, tuple(np.argsort(pair.perm).tolist()), None)
        elif manner != "two":
            after(y if manner == "epilogue" else inner, draw.pick(*_EPILOGUES.split()), (), None)
    return [inner] * draw.chance(0.1)


def _start(draw: Draw, pair: Pair) -> Operand:
    if draw.form:
        return draw.tensor(draw.shape(), "tame", constant=0)
    rank = len(pair.perm) or pair.rank or draw.pick(4, 4, 4, 4, 3, 3, 2)
    shape = [*draw.shuffled([2, 3, 5])[: rank - 1], draw.pick(4, 8, 7, 16)]
    # With channels as few as the pixels, no slice could hold a whole block of them.
    equal = 0.3 if "Slice" in (pair.producer, pair.consumer) else 0.7
    if draw.chance(equal) if pair.equal is None else pair.equal:
        draw.form = Form(rank, side=draw.pick(4, 3, 4 if rank > 3 else 8))
        shape = [draw.form.side] * rank
    if not (pair.perm or pair.rank) and (pair.producer == "Broadcast" or draw.chance(0.35)):
        shape[draw.pick(0, 0, *range(rank))] = 1
    draw.earlier = []
    return draw.tensor(shape, "tame", constant=0)


def _sample(net: Chain, name: str, perm: tuple[int, ...], right: bool | None) -> Sample:
    draw, x = net.draw, net.draw.given
    assert x is not None
    if name == "Transpose" and perm:
        return Sample(ops.Transpose(perm=perm), x)
    if name == "MatMul" and x.rank > 1 and (draw.chance(0.4) if right is None else right):
        shape = (*x.shape[:-2], draw.size(9), x.shape[-2])
        return Sample(ops.MatMul(), draw.tensor(shape, "tame", constant=0.1), x)
    if name == "Slice" and x.rank and x.shape[-1] > 1 and draw.chance(0.5):
        # Where channels lie in blocks, a run of them invites a view.
        count = draw.pick(*(n for n in (4, 8, 16, x.shape[-1] // 2) if n < x.shape[-1]))
        starts = (*[0] * (x.rank - 1), draw.integer(0, x.shape[-1] - count))
        shape = (*x.shape[:-1], count)
        return Sample(ops.Slice(starts=starts, steps=(1,) * x.rank, shape=shape), x)
    definition = ops.OPERATORS[name]
    if name in _BY_CHANNEL and x.rank and draw.type in _FEWER and draw.chance(0.4):
        # A learnt scale or shift is what drivers fold most.
        shape = draw.pick(x.shape[-1:], x.shape[-1:], (*[1] * (x.rank - 1), x.shape[-1]), ())
        operands = [x, draw.tensor(shape, "tame", constant=1)]
        return Sample(definition(), *operands[:: draw.pick(1, 1, 1, -1)])
    sample: Sample = definition.cases(draw)
    if isinstance(sample.op, ops.Elementwise):
        # It is constants that get folded into a neighbour.
        for operand in sample.operands:
            operand.constant |= operand is not x and operand not in net and draw.chance(0.5)
    elif name == "Attention" and np.isfinite(x.data).all():
        place = draw.pick(0, *(i for i in (1, 2) if sample.operands[i].type.real == x.type.real))
        sample.operands[0], sample.operands[place] = sample.operands[place], x
    return sample
