"""Suppression and SSD post-processing against LiteRT's kernels."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import nnhal
from tests.tflite_adapter.oracle import (
    assert_matches,
    assert_same,
    compiled_on,
    litert,
    results_of,
)
from tests.tflite_adapter.writing import (
    Tensor,
    floats,
    given,
    i32,
    quantized,
    reseed,
    result,
    single,
)

reseed()

SETTINGS = {
    "max_detections": 12,
    "max_classes_per_detection": 1,
    "num_classes": 3,
    "nms_score_threshold": 0.5,
    "nms_iou_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def detector(inputs=None, columns=4, **changes):
    anchors = floats(60, 4, low=0.2, high=0.8)
    inputs = inputs or (
        given(floats(1, 60, 6)),
        given(floats(1, 60, columns, low=0, high=1)),
        anchors,
    )
    options = bytes(flexbuffers.Dumps(SETTINGS | changes))
    return single("TFLite_Detection_PostProcess", *inputs, out=[result()] * 4, custom=options)


BYTES = (
    quantized(1, 60, 4, scale=0.02, zero_point=120, dtype=np.uint8, role="input"),
    # Few levels: many ties, and scores that equal the threshold.
    given(floats(1, 60, 4, low=0, high=4).astype(np.uint8), 0.25),
    Tensor(floats(60, 4, low=50, high=200).astype(np.uint8), 1 / 255),
)


@pytest.mark.parametrize(
    "case",
    [
        detector(),
        detector(columns=3, nms_score_threshold=0.97),
        detector(max_classes_per_detection=2),
        detector(use_regular_nms=True, detections_per_class=3),
        detector(use_regular_nms=True),
        detector(BYTES, max_detections=50),
        detector(BYTES, use_regular_nms=True, max_detections=50),
    ],
    ids=range(7),
)
def test_detections_match_litert(case, device):
    content, feeds = case.build()
    (expected,), (found,) = (
        litert(content, [feeds]),
        results_of(compiled_on(device, content), [feeds]),
    )
    rows = (
        int(expected[3][0])
        * expected[0].shape[1]
        // flexbuffers.Loads(case.keywords["custom"])["max_detections"]
    )
    assert rows > 1
    # LiteRT leaves the unused rows as they were.
    for output in expected[:3]:
        output[:, rows:] = 0
    assert_same([found], [expected])


@pytest.mark.parametrize("regular", [False, True])
def test_no_detection_gives_zeros(regular, device):
    content, feeds = detector(nms_score_threshold=2.0, use_regular_nms=regular).build()
    outputs = compiled_on(device, content)(*feeds)
    assert [output.shape for output in outputs] == [(1, 12, 4), (1, 12), (1, 12), (1,)]
    assert not any(output.any() for output in outputs)


def test_an_unknown_option_is_refused():
    with pytest.raises(nnhal.UnsupportedError, match="soft_sigma"):
        nnhal.convert(detector(soft_sigma=0.5).build()[0])


@pytest.mark.parametrize("version", [4, 5])
def test_suppression_matches_litert(version, device):
    # The first two overlap by exactly the threshold.
    boxes = np.concatenate([np.float32([[5, 5, 6, 7], [5, 5, 6, 6]]), floats(20, 4)])
    scores = np.concatenate([np.float32([9, 8]), floats(20)])
    limits = [i32(15), np.float32(0.5), np.float32(0), *[np.float32(0)] * (version == 5)]
    outputs = [result(np.int32), *[result()] * (version == 5), result(np.int32)]
    name = f"NON_MAX_SUPPRESSION_V{version}"
    content, feeds = single(name, given(boxes), given(scores), *limits, out=outputs).build()
    assert_matches(content, [feeds], device)


@pytest.mark.parametrize("least", [0.3, -9])
def test_soft_suppression_matches_litert(least, device):
    limits = i32(40), np.float32(0.4), np.float32(least), np.float32(0.2)
    outputs = [result(np.int32), result(), result(np.int32)]
    inputs = given(floats(30, 4)), given(floats(30)), *limits
    content, feeds = single("NON_MAX_SUPPRESSION_V5", *inputs, out=outputs).build()
    (expected,) = litert(content, [feeds])
    kept, scores, count = expected
    assert 3 < count < 30 and (scores != feeds[1][kept])[:count].any()
    # LiteRT leaves the scores of dropped boxes in the row after the last.
    scores[count:] = 0
    assert_same(results_of(compiled_on(device, content), [feeds]), [expected])
