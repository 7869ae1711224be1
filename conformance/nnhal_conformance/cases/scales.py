"""Quantized nodes with the extreme scales that converters write for dead channels and layers.

The nodes of a case are one drawn node under other scales. Each factor is a power of two, so that
what is exact in float32 stays so.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

import nnhal
from nnhal import ops
from nnhal.driver import Node, type_name
from nnhal.ops import Draw, Operand, Sample
from nnhal_conformance.cases.case import Case
from nnhal_conformance.cases.net import Net
from nnhal_conformance.verification.bounds import FLOAT32, assess


def extreme_scales(definition: type[ops.Operator], draw: Draw) -> Case:
    net, sample = Net(draw), definition.cases(draw)
    first = net.node(sample)
    if not first.quantized:
        raise nnhal.InvalidModelError("nothing is quantized")
    result = type_name(first.output.type) if first.output.quantization else sample.result
    for operands, power in _variations(sample.operands, draw):
        with suppress(nnhal.InvalidModelError):
            node = net.node(Sample(sample.op, *operands, result=result))
            if power is not None and (old := first.output.quantization):
                scales = np.maximum(np.ldexp(old.scales, power), _finest(net, node))
                new = replace(old, scales=tuple(scales))
                node = net.node(Sample(sample.op, *operands, result=result, quantization=new))
            net.add(node)
    if not net.nodes:
        raise nnhal.InvalidModelError("the operator takes no other scales")
    return net.case()


def _finest(net: Net, node: Node) -> float:
    """The least step of which float32 arithmetic cannot miss half."""
    (real, *_), tolerance = assess(node, net.arrays(node))
    bound = np.asarray(FLOAT32.bound(real, tolerance))
    return 2 * float(bound[np.isfinite(bound)].max(initial=0))


def _variations(
    operands: Sequence[Operand], draw: Draw
) -> Iterator[tuple[Sequence[Operand], int | None]]:
    """Operands, and the power of two by which the result's scale moves. None calibrates it."""
    biased = len(operands) == 3 and all(x.quantization for x in operands)
    biased = biased and operands[2].data.itemsize == 4
    places = [i for i, x in enumerate(operands[: 2 if biased else 4]) if x.quantization]

    def moved(powers: dict[int, Any]) -> list[Operand]:
        new = [_scaled(x, powers[i]) if i in powers else x for i, x in enumerate(operands)]
        if biased:
            new[2] = _bias(operands[2], sum(powers.values()))
        return new

    # Rescaling factors around 2⁻³², beyond 2⁻⁶⁴, and so far above 1 that most results saturate.
    yield operands, draw.integer(18, 36)
    yield moved(dict.fromkeys(places[:1], -draw.integer(30, 40))), draw.integer(26, 36)
    yield operands, -draw.integer(6, 16)
    # Data within a few steps of 0 takes a factor above 1 without saturating.
    yield [_faint(x, draw) if x.quantization else x for x in operands], None
    power = -draw.integer(16, 30)
    yield moved(dict.fromkeys(places, power)), power * (1 + biased)
    for place in places:
        yield moved({place: -draw.integer(20, 40)}), 0
        quantization = operands[place].quantization
        if quantization and (count := len(quantization.scales)) > 1:
            dead = draw.rng.permutation(count) < max(count // 3, 1)
            yield moved({place: dead * draw.rng.integers(-40, -20, count)}), 0
            yield moved({place: draw.rng.integers(-30, 13, count)}), 0


def _scaled(x: Operand, power: Any) -> Operand:
    assert x.quantization
    scales = tuple(np.ldexp(x.quantization.scales, power))
    return replace(x, quantization=replace(x.quantization, scales=scales))


def _bias(bias: Operand, power: Any) -> Operand:
    """In the new scale of the products. As in a converter, it keeps its value while that fits."""
    if bias.quantization and np.size(power) not in (1, len(bias.quantization.scales)):
        raise nnhal.InvalidModelError("the bias has no scale for each channel")
    data = np.clip(np.ldexp(bias.data.astype(np.float64), -power), -(2**30), 2**30)
    return replace(_scaled(bias, power), data=data.astype(bias.data.dtype))


def _faint(x: Operand, draw: Draw) -> Operand:
    assert x.quantization
    scales, _ = x.quantization.aligned(x.rank)
    steps = draw.rng.integers(-2, 3, x.shape)
    return replace(x, data=x.quantization.quantize(np.asarray(steps * scales), x.data.dtype))
