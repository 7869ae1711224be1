"""Finds the nodes that spell a product of a dynamically quantized tensor.

ONNX Runtime's quantizer writes `Mul(Cast(product), Mul(scale, weight_scale))`, where the product is
`MatMulInteger` or `ConvInteger` of what `DynamicQuantizeLinear` gave. The scale is a tensor like
any other there, so no lowering of a single node could hand the whole to an integer kernel.
"""

from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import helper

from nnhal_onnx.ordering import needed
from nnhal_onnx.registry import INTERNAL, MICROSOFT
from nnhal_onnx.resolution import domain_of

_Makers = Mapping[str, onnx.NodeProto]
_PRODUCTS = {
    "MatMulInteger": (MICROSOFT, "DynamicQuantizeMatMul"),
    "ConvInteger": (INTERNAL, "DynamicQuantizeConv"),
}


def with_dynamic_products(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
) -> Sequence[onnx.NodeProto]:
    """The needed `nodes`, with one for each such pattern."""
    if not any(node.op_type == "DynamicQuantizeLinear" for node in nodes):
        return nodes
    makers = {name: node for node in nodes for name in node.output if name}
    return needed([next(_joined(node, makers), node) for node in nodes], outputs)


def _is(node: onnx.NodeProto | None, operator: str, counts: Sequence[int]) -> bool:
    return bool(
        node and (domain_of(node), node.op_type) == ("", operator) and len(node.input) in counts
    )


def _factors(node: onnx.NodeProto | None) -> list[tuple[str, ...]]:
    """A multiplication's inputs, both ways round."""
    if node is None or not _is(node, "Mul", [2]) or node.attribute:
        return []
    return [tuple(node.input), tuple(node.input[::-1])]


def _real(makers: _Makers, stored: str, scale: str, zero: str) -> str | None:
    """The float tensor that these three were made from."""
    node = makers.get(stored)
    fits = node and _is(node, "DynamicQuantizeLinear", [1]) and not node.attribute
    return node.input[0] if node and fits and node.output == [stored, scale, zero] else None


def _joined(node: onnx.NodeProto, makers: _Makers) -> Iterator[onnx.NodeProto]:
    if (node.domain, node.op_type) == (MICROSOFT, "MatMulIntegerToFloat") and len(node.input) > 4:
        stored, weights, scale, weight_scale, zero, *others = node.input
        if x := _real(makers, stored, scale, zero):
            inputs = [x, weights, weight_scale, *others]
            yield _named_after(node, _PRODUCTS["MatMulInteger"], inputs, node.output)
    if (node.domain, node.op_type) == (MICROSOFT, "QAttention") and len(node.input) > 6:
        stored, weights, bias, scale, weight_scale, mask, zero, *others = node.input
        if x := _real(makers, stored, scale, zero):
            inputs = [x, weights, bias, weight_scale, mask, *others]
            yield _named_after(node, (INTERNAL, "DynamicQuantizeAttention"), inputs, node.output)
    for sums, scales in _factors(node):
        cast = makers.get(sums)
        if not (cast and _is(cast, "Cast", [1])):
            continue
        to_float = any((a.name, a.i) == ("to", onnx.TensorProto.FLOAT) for a in cast.attribute)
        product = makers.get(cast.input[0])
        if not (to_float and product and any(_is(product, name, [3, 4]) for name in _PRODUCTS)):
            continue
        stored, weights, zero, *weight_zero = product.input
        for scale, weight_scale in _factors(makers.get(scales)):
            if x := _real(makers, stored, scale, zero):
                inputs = [x, weights, weight_scale, *weight_zero]
                yield _named_after(product, _PRODUCTS[product.op_type], inputs, node.output)


def _named_after(
    product: onnx.NodeProto, kind: tuple[str, str], inputs: Sequence[str], outputs: Sequence[str]
) -> onnx.NodeProto:
    node = helper.make_node(kind[1], inputs, outputs, product.name, domain=kind[0])
    node.attribute.extend(product.attribute)
    return node
