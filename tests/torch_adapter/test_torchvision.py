"""torchvision's wheels need CUDA, so its operators are declared and computed here."""

import itertools
import math
import sys
from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional

from tests.torch_adapter.checking import check_deployed

_NUMBERS = "stride_h stride_w pad_h pad_w dilation_h dilation_w groups offset_groups"


def nms(boxes, scores, threshold):
    kept, areas = [], (boxes[:, 2:] - boxes[:, :2]).prod(1)
    for i in scores.sort(descending=True, stable=True).indices.tolist():
        sides = boxes[kept, 2:].minimum(boxes[i, 2:]) - boxes[kept, :2].maximum(boxes[i, :2])
        shared = sides.clamp(min=0).prod(1)
        if not (shared / (areas[kept] + areas[i] - shared) > threshold).any():
            kept.append(i)
    return torch.tensor(kept, dtype=torch.int64)


def sample(image, rows, columns, padding):
    height, width = image.shape[-2:]
    grid = torch.stack(torch.broadcast_tensors(columns / (width - 1), rows / (height - 1)), -1)
    return functional.grid_sample(image, grid * 2 - 1, padding_mode=padding, align_corners=True)


def roi_align(x, regions, scale, height, width, ratio, aligned):
    results = x.new_zeros(len(regions), x.shape[1], height, width)
    for result, (image, *corners) in zip(results, regions.tolist(), strict=True):
        places, counts = [], []
        for start, end, bins in ((*corners[1::2], height), (*corners[::2], width)):
            extent = max((end - start) * scale, -math.inf if aligned else 1)
            counts.append(ratio if ratio > 0 else math.ceil(extent / bins))
            middles = (torch.arange(bins * counts[-1]) + 0.5) / (bins * counts[-1])
            places.append(start * scale - 0.5 * aligned + middles * extent)
        rows, columns = places[0][None, :, None], places[1]
        near = (rows >= -1) & (rows <= x.shape[2]) & (columns >= -1) & (columns <= x.shape[3])
        if all(counts):
            read = sample(x[int(image)][None], rows, columns, "border")[0] * near
            result[:] = functional.avg_pool2d(read, counts)
    return results


def deform_conv2d(x, weights, offsets, mask, bias, *numbers):
    *geometry, groups, offset_groups, masked = numbers
    (batch, _, *size), window, y = offsets.shape, weights.shape[2:], bias[:, None, None]
    offsets = offsets.reshape(batch * offset_groups, *window, 2, *size)
    images, origins = x.reshape(len(offsets), -1, *x.shape[2:]), (torch.arange(n) for n in size)
    origins = torch.meshgrid(*origins, indexing="ij")
    for tap in itertools.product(*map(range, window)):
        places = [
            origins[i] * stride - pad + tap[i] * dilation + offsets[:, *tap, i]
            for i, (stride, pad, dilation) in enumerate((geometry[::2], geometry[1::2]))
        ]
        read = sample(images, *places, "zeros")
        read = read * mask.reshape(-1, *window, 1, *size)[:, *tap] if masked else read
        own = weights[..., *tap, None, None]
        y = y + functional.conv2d(read.reshape(batch, -1, *size), own, groups=groups)
    return y


def declare(library):
    def some_indices(boxes, *rest):
        return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)

    operators = {
        nms: ("Tensor dets, Tensor scores, float iou_threshold", some_indices),
        roi_align: (
            "Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
            "SymInt pooled_width, int sampling_ratio, bool aligned",
            lambda x, rois, _, *rest: x.new_empty(rois.shape[0], x.shape[1], *rest[:2]),
        ),
        deform_conv2d: (
            "Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, "
            f"{', '.join(f'SymInt {name}' for name in _NUMBERS.split())}, bool use_mask",
            lambda x, w, offsets, *rest: x.new_empty(x.shape[0], w.shape[0], *offsets.shape[2:]),
        ),
    }
    for function, (arguments, shapes) in operators.items():
        library.define(f"{function.__name__}({arguments}) -> Tensor")
        library.impl(function.__name__, function, "CPU")
        torch.library.register_fake(f"torchvision::{function.__name__}", shapes, lib=library)


@pytest.fixture(scope="module")
def vision():
    with torch.library._scoped_library("torchvision", "FRAGMENT") as library:
        declare(library)
        yield torch.ops.torchvision


def boxes(count):
    corners = torch.rand(count, 2) * 20 - 3
    return torch.cat([corners, corners + torch.rand(count, 2) * 12], 1)


@pytest.mark.parametrize(
    ("ratio", "aligned"), [(-1, True), pytest.param(2, False, marks=pytest.mark.slow)]
)
def test_a_detector_pools_the_boxes_that_it_keeps(vision, ratio, aligned):
    def head(x, found, scores):
        sure = ~(scores < 0.2)
        kept = vision.nms(found[sure], scores[sure], 0.2)
        regions = torch.cat([kept[:, None] % 2, found[sure][kept]], 1)
        return kept, vision.roi_align(x, regions, 0.5, 2, 3, ratio, aligned)

    x, found, scores = torch.randn(2, 3, 8, 9), boxes(30), torch.rand(30).round(decimals=1)
    scores[3] = torch.nan
    model = check_deployed(head, x, found, scores, also=[(x, found, torch.zeros(30))])
    assert 3 < len(model(x, found, scores)[0]) < (scores >= 0.2).sum()


@pytest.mark.slow
def test_nms_keeps_boxes_that_are_inside_out_or_have_the_least_score(vision):
    found, scores = boxes(30), torch.rand(30)
    found[::3], scores[::4] = found[::3].roll(2, 1), -torch.inf
    check_deployed(lambda *given: vision.nms(*given, 0.1), found, scores)


def batched_nms(boxes, scores, idxs, iou_threshold):
    kept = torch.zeros(len(scores), dtype=torch.bool)
    for label in idxs.unique():
        own = (idxs == label).nonzero()[:, 0]
        kept[own[nms(boxes[own], scores[own], iou_threshold)]] = True
    order = scores.argsort(descending=True)
    return order[kept[order]]


@pytest.mark.slow
def test_batched_nms_takes_as_many_boxes_as_the_data_leaves(vision, monkeypatch):
    def head(found, scores, labels):
        sure = scores > 0.2
        return batched_nms(found[sure], scores[sure], labels[sure], iou_threshold=0.1)

    own, code = SimpleNamespace(batched_nms=batched_nms), batched_nms.__code__
    monkeypatch.setitem(sys.modules, "torchvision.ops.boxes", own)
    found, scores, labels = boxes(40) + 3, torch.rand(40), torch.randint(3, (40,))
    check_deployed(head, found, scores, labels, also=[(found, scores * 0, labels)])
    assert batched_nms.__code__ is code
    assert len(nms(found, scores, 0.1)) < len(head(found, scores, labels)) < (scores > 0.2).sum()


@pytest.mark.parametrize("masked", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_deformable_convolution_with_groups(vision, masked):
    weights, bias = torch.randn(6, 2, 3, 2), torch.randn(6)

    def layer(x, offsets, mask):
        return vision.deform_conv2d(x, weights, offsets, mask, bias, 2, 1, 1, 0, 1, 2, 2, 2, masked)

    inputs = torch.randn(2, 4, 7, 6), torch.randn(2, 24, 4, 4) * 2, torch.rand(2, 12, 4, 4)
    check_deployed(layer, *inputs)
