"""Random operators. They have LiteRT's distributions, and nnhal's numbers."""

from nnhal import Value
from nnhal.adapter import Sampler
from nnhal_tflite.lowering.operation import Operation, lowers, require


def _sampler(op: Operation) -> Sampler:
    first, second = op.options.seed, op.options.seed2
    return op.b.random((first << 32) + second if first or second else None)


@lowers("RANDOM_UNIFORM", options="Random")
def uniform(op: Operation, shape: Value) -> Value:
    return _sampler(op).uniform(op.b.dims(shape, min=0), op.output_dtype())


@lowers("RANDOM_STANDARD_NORMAL", options="Random")
def normal(op: Operation, shape: Value) -> Value:
    return _sampler(op).normal(op.b.dims(shape, min=0), op.output_dtype())


@lowers("MULTINOMIAL", options="Random")
def multinomial(op: Operation, logits: Value, count: Value) -> Value:
    require(logits.rank == 2, "its logits must be a matrix")
    return op.b.to(_sampler(op).from_logits(logits, *op.b.dims(count, min=0)), op.output_dtype())
