import numpy as np
import pytest
import tensorflow as tf

from tests.tensorflow_adapter.comparing import check_on_cpu, floats

# A turn with a perspective whose horizon crosses the result, and a zoom far past the edges.
TRANSFORMS = np.float32([[0.75, -0.5, 1, 0.5, 0.75, -2, -0.25, 0], [3, 0.5, -12.5, 0, 4, -9, 0, 0]])


@pytest.mark.parametrize("mode", ["CONSTANT", "NEAREST", "REFLECT", "WRAP"])
@pytest.mark.parametrize(
    ("interpolation", "dtype", "rows"), [("BILINEAR", "float32", 2), ("NEAREST", "uint8", 1)]
)
def test_a_projective_transform_matches(interpolation, dtype, rows, mode):
    @tf.function(input_signature=[tf.TensorSpec([2, None, None, 3], dtype)], autograph=False)
    def warp(x):
        return tf.raw_ops.ImageProjectiveTransformV3(
            images=x,
            transforms=TRANSFORMS[:rows],
            output_shape=[8, 9],
            fill_value=7.5,
            interpolation=interpolation,
            fill_mode=mode,
        )

    images = (floats(2, *size, 3, low=0, high=255).astype(dtype) for size in ([5, 6], [1, 4]))
    check_on_cpu(warp, warp, *images)


def test_colours_match():
    @tf.function(input_signature=[tf.TensorSpec([None, 1, 3])], autograph=False)
    def recolour(x):
        return [
            tf.image.rgb_to_hsv(x),
            tf.image.hsv_to_rgb(x),
            *(tf.image.adjust_hue(x, turn) for turn in (-0.4, 0.7)),
            *(tf.image.adjust_saturation(x, factor) for factor in (0.5, 3.0)),
        ]

    # Black, greys, and every way in which channels can tie.
    ties = np.indices([3] * 3, np.float32).reshape(3, -1, 1).transpose(1, 2, 0) / 2
    check_on_cpu(recolour, recolour, floats(50, 1, 3, low=0, high=1), ties)
