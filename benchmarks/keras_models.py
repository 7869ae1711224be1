"""Keras's applications with random weights, adjusted so that their outputs follow their inputs."""

from typing import Any

import numpy as np
import numpy.typing as npt

APPLICATIONS = {
    "mobilenet_v2": "MobileNetV2",
    "resnet50": "ResNet50",
    "efficientnet_b0": "EfficientNetB0",
}
SIDE = 224
_PICTURES = ("astronaut", "chelsea", "coffee", "rocket")


def pictures(count: int) -> npt.NDArray[np.float32]:
    """Crops of scikit-image's photographs, `[count, SIDE, SIDE, 3]`, with values from -1 to 1."""
    import skimage.data

    random = np.random.default_rng(0)
    photographs = [getattr(skimage.data, name)() for name in _PICTURES]
    crops = []
    for index in range(count):
        photograph = photographs[index % len(photographs)]
        top, left = (random.integers(size - SIDE) for size in photograph.shape[:2])
        crops.append(photograph[top : top + SIDE, left : left + SIDE])
    return np.asarray(np.stack(crops) / 127.5 - 1, np.float32)


def calibrated(name: str) -> Any:
    """The Keras model `name`, one of `APPLICATIONS`. It takes `pictures` and gives logits."""
    import keras

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, APPLICATIONS[name])(
        weights=None, input_shape=(SIDE, SIDE, 3), classifier_activation=None
    )
    for layer in model.layers:
        if isinstance(layer, keras.layers.Rescaling):
            # EfficientNet expects values up to 255, and would shrink ours to nearly nothing.
            layer.scale = 2.0
    calibrate(model, pictures(4))
    return model


def calibrate(model: Any, images: npt.NDArray[np.float32]) -> None:
    """Gives each batch norm the statistics that it sees on `images`, and opens scaled branches.

    With their initial values, these let the signal die out.
    """
    import keras

    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
        elif isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
        elif type(layer).__name__ == "LayerScale":
            layer.gamma.assign(layer.gamma * 0 + 0.5)
    model(images, training=True)
