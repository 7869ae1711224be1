"""Decoding the `[T, B, C]` scores of connectionist temporal classification into sparse labels."""

import math
from typing import NamedTuple

from nnhal import Value
from nnhal.adapter import lowerings as shared
from nnhal.adapter import minimum
from nnhal_tensorflow.graph.builder import GraphBuilder
from nnhal_tensorflow.lowerings.registry import lowers

_NEVER = -math.inf


def _count(b: GraphBuilder, flags: Value) -> Value:
    return b.reduce_sum(b.to(flags, "int32"), axes=[-1])


def _before(b: GraphBuilder, steps: Value, lengths: Value) -> Value:
    """Which places of `steps[B, T]` come before the ends of their rows."""
    return b.less(b.arange(steps.shape[1], "int32"), b.unsqueeze(lengths, 1))


def _require_fit(b: GraphBuilder, scores: Value, lengths: Value) -> None:
    b.check(b.less_equal(lengths, scores.shape[0]), message="a sequence is longer than its scores")


def _sparse(b: GraphBuilder, labels: Value, kept: Value, merge_repeated: bool) -> list[Value]:
    """The coordinates, values and shape of the `kept` of `labels[B, T]`, moved to the front."""
    if merge_repeated:
        kept = b.bitwise_and(kept, b.not_equal(labels, b.pad_axis(labels, 1, 1, -1, -1)))
    places, counts = shared.where(b, kept), b.cumulative(b.to(kept, "int64"), axis=1)
    coordinates = b.stack([b.pick(places, 1, 0), b.sub(b.gather_nd(counts, places), 1)], 1)
    longest = b.maximum(b.reduce_max(counts, axes=[0, 1]), 0)
    shape = b.stack([b.scalar(labels.shape[0], "int64"), longest], 0)
    return [coordinates, b.gather_nd(labels, places), shape]


@lowers("CTCGreedyDecoder")
def greedy(
    b: GraphBuilder, scores: Value, lengths: Value, *, merge_repeated: bool, blank_index: int
) -> list[Value]:
    _require_fit(b, scores, lengths)
    blank = blank_index + scores.shape[2] if blank_index < 0 else blank_index
    labels = b.move_axis(b.arg_max(scores, axis=2), 0, 1)
    inside = _before(b, labels, lengths)
    best = b.select(inside, b.move_axis(b.reduce_max(scores, axes=[2]), 0, 1), 0)
    kept = b.bitwise_and(inside, b.not_equal(labels, blank))
    cost = b.neg(b.reduce_sum(best, axes=[1], keep_dims=True))
    return [*_sparse(b, labels, kept, merge_repeated), cost]


class _Beams(NamedTuple):
    """`W` sequences of labels for each of a batch, the likeliest first. All tensors are `[B, W]`
    unless said otherwise."""

    # The logarithms of the probability, and of its parts that end in a blank and in a label.
    total: Value
    blank: Value
    label: Value
    lengths: Value
    # The last label, or -1.
    last: Value
    # `[B, W, T]`
    labels: Value
    # `[B, W, W]`: whether the first sequence starts with the second.
    extends: Value


def _log_add(b: GraphBuilder, x: Value, y: Value) -> Value:
    low, high = b.minimum(x, y), b.maximum(x, y)
    return b.select(b.less(_NEVER, low), b.add(high, b.log1p(b.exp(b.sub(low, high)))), high)


def _take(b: GraphBuilder, x: Value, places: Value) -> Value:
    """`x[i, places[i, j]]` for each `i` and `j`."""
    return shared.gather(b, x, places, axis=1, batch_dims=1)


def _flat(b: GraphBuilder, x: Value) -> Value:
    return b.reshape(x, shape=[x.shape[0], x.shape[1] * x.shape[2]])


def _passed_over(
    b: GraphBuilder, staying: Value, longer: Value, best: Value, parents: Value, last: Value
) -> Value:
    """The sequences that TensorFlow does not extend.

    It goes through the beam in order, and through the labels for each, while the newcomers push
    the least likely sequences out. One that is out when its parent reaches its label is forgotten,
    and loses its own turn. A sequence without a parent has its own place in `parents`.
    """
    width, own = staying.shape[1], b.unsqueeze(staying, 2)
    places = b.arange(width, "int32")
    earlier_label = b.less(b.arange(longer.shape[2], "int32"), b.unsqueeze(last, 2))
    siblings = b.bitwise_and(earlier_label, b.less(own, _take(b, longer, parents)))
    certain = b.add(_count(b, b.less(own, b.unsqueeze(staying, 1))), _count(b, siblings))
    by_source = _count(b, b.less(b.unsqueeze(own, 3), b.unsqueeze(best, 1)))
    by_source = b.select(b.less(places, b.unsqueeze(parents, 2)), by_source, 0)
    waiting = b.less(parents, places)

    def refine(_: Value, lost: Value) -> list[Value]:
        newcomers = b.reduce_sum(b.select(b.unsqueeze(lost, 1), 0, by_source), axes=[2])
        reached = b.bitwise_and(waiting, b.bitwise_not(_take(b, lost, parents)))
        now = b.bitwise_and(reached, b.less_equal(width, b.add(certain, newcomers)))
        return [b.reduce_max(b.not_equal(now, lost), axes=[0, 1]), now]

    # Each depends only on those before it, so this settles, mostly in the first round or two.
    start = [b.constant(True), b.full(staying.shape, False, bool)]
    return b.while_loop(lambda changed, _: changed, refine, start)[1]


def _advance(b: GraphBuilder, old: _Beams, scores: Value) -> _Beams:
    """The beams after a step with the log probabilities `scores[B, C]`, whose last is the blank."""
    width, classes = old.total.shape[1], scores.shape[1] - 1
    of_labels, of_blank = b.split(scores, 1, [classes, 1])
    # A label repeats only after a blank.
    repeats = b.equal(b.unsqueeze(old.last, 2), b.arange(classes, "int32"))
    before = b.select(repeats, b.unsqueeze(old.blank, 2), b.unsqueeze(old.total, 2))
    longer = _flat(b, b.add(before, b.unsqueeze(of_labels, 1)))

    # A sequence that is one label longer than another in the beam takes over that extension.
    live, last = b.less(_NEVER, old.total), b.maximum(old.last, 0)
    one_more = b.equal(b.unsqueeze(old.lengths, 2), b.unsqueeze(b.add(old.lengths, 1), 1))
    both_live = b.bitwise_and(b.unsqueeze(live, 2), b.unsqueeze(live, 1))
    places = b.arange(width, "int32")
    is_parent = b.bitwise_and(b.bitwise_and(old.extends, one_more), both_live)
    parents = b.reduce_max(b.select(is_parent, places, -1), axes=[2])
    orphan = b.less(parents, 0)
    parents = b.select(orphan, places, parents)
    slots = b.add(b.mul(parents, classes), last)
    inherited = b.select(orphan, _NEVER, _take(b, longer, slots))
    label = _log_add(b, b.add(old.label, _take(b, of_labels, last)), inherited)
    blank = b.add(old.total, of_blank)
    staying = _log_add(b, blank, label)
    ceilings = b.to(b.select(orphan, math.inf, _NEVER), longer.dtype)
    longer = b.scatter_elements(longer, slots, ceilings, axis=1, combine="min")
    longer = b.reshape(longer, shape=before.shape)

    each = minimum(width, classes)
    best, best_labels = b.top_k(longer, axis=2, k=each)
    lost = _passed_over(b, staying, longer, best, parents, last)
    best = b.select(b.unsqueeze(lost, 2), _NEVER, best)
    total, chosen = b.top_k(b.concat(staying, _flat(b, best), axis=1), axis=1, k=width)
    chosen = b.to(chosen, "int32")
    fresh, extension = b.less_equal(width, chosen), b.maximum(b.sub(chosen, width), 0)
    sources = b.select(fresh, b.div(extension, each), chosen)
    was = _Beams(*(_take(b, x, sources) for x in old._replace(blank=blank, label=label)))

    added = b.to(_take(b, _flat(b, best_labels), extension), "int32")
    last, lengths = b.select(fresh, added, was.last), b.add(was.lengths, b.to(fresh, "int32"))
    end = b.equal(b.arange(old.labels.shape[2], "int32"), b.unsqueeze(was.lengths, 2))
    labels = b.select(b.bitwise_and(end, b.unsqueeze(fresh, 2)), b.unsqueeze(last, 2), was.labels)
    # One starts with another if their sources did so, and it has the other's last label in place.
    ends = shared.gather(b, labels, b.maximum(b.sub(lengths, 1), 0), axis=2, batch_dims=1)
    agrees = b.bitwise_or(b.equal(ends, b.unsqueeze(last, 1)), b.unsqueeze(b.less(last, 0), 1))
    agrees = b.bitwise_and(agrees, b.less_equal(b.unsqueeze(lengths, 1), b.unsqueeze(lengths, 2)))
    extends = b.bitwise_and(shared.gather(b, was.extends, sources, axis=2, batch_dims=1), agrees)
    blank, label = b.select(fresh, _NEVER, was.blank), b.select(fresh, total, was.label)
    return _Beams(total, blank, label, lengths, last, labels, extends)


@lowers("CTCBeamSearchDecoder")
def beam_search(
    b: GraphBuilder,
    scores: Value,
    lengths: Value,
    *,
    beam_width: int,
    top_paths: int,
    merge_repeated: bool,
) -> list[Value]:
    _require_fit(b, scores, lengths)
    (steps, batch, classes), dtype = scores.shape, scores.dtype

    def certain(count: int | Value, place: int) -> Value:
        return b.to(b.select(b.equal(count, place), 0.0, _NEVER), dtype)

    # Past its end, a sequence gets only blanks, which change nothing.
    inside = b.less(b.along(b.arange(steps, "int32"), 0, 3), b.along(lengths, 1, 3))
    only_blank = certain(b.sub(b.arange(classes), classes), -1)
    scores = b.select(inside, b.log_softmax(scores, axis=2), only_blank)
    shape = batch, beam_width
    empty = b.broadcast(certain(b.arange(beam_width), 0), shape=shape)
    start = _Beams(
        empty,
        empty,
        b.full(shape, _NEVER, dtype),
        b.full(shape, 0, "int32"),
        b.full(shape, -1, "int32"),
        b.full([*shape, steps], 0, "int32"),
        b.full([*shape, beam_width], True, bool),
    )

    def step(index: Value, *beams: Value) -> _Beams:
        return _advance(b, _Beams(*beams), b.gather(scores, index, axis=0))

    beams = _Beams(*b.repeat(steps, step, start, []))
    totals = b.narrow(beams.total, 1, 0, top_paths)
    b.check(b.not_equal(totals, _NEVER), message="there are fewer sequences than top_paths")
    paths = []
    for path in range(top_paths):
        labels = b.pick(beams.labels, 1, path)
        kept = _before(b, labels, b.pick(beams.lengths, 1, path))
        paths.append(_sparse(b, labels, kept, merge_repeated))
    return [*(x for parts in zip(*paths, strict=True) for x in parts), totals]
