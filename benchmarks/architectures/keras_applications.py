"""Keras's applications: a variant of a family, with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np

from benchmarks.architectures import drawing, samples
from benchmarks.architectures.detections import Arrays
from benchmarks.architectures.drawing import Architecture, Truth
from benchmarks.architectures.samples import Scale
from benchmarks.keras_models import calibrate

# The variants that are left out only have more of the same layers.
_VARIANTS = {
    "convnext": ["ConvNeXtTiny"],
    "densenet": ["DenseNet121"],
    "efficientnet": ["EfficientNetB0", "EfficientNetB1"],
    "efficientnet_v2": ["EfficientNetV2B0", "EfficientNetV2B1"],
    "inception_resnet_v2": ["InceptionResNetV2"],
    "inception_v3": ["InceptionV3"],
    "mobilenet": ["MobileNet"],
    "mobilenet_v2": ["MobileNetV2"],
    "mobilenet_v3": ["MobileNetV3Small", "MobileNetV3Large"],
    "nasnet": ["NASNetMobile"],
    "resnet": ["ResNet50"],
    "resnet_v2": ["ResNet50V2"],
    "vgg": ["VGG16", "VGG19"],
    "xception": ["Xception"],
}
_LEAST_SIDE = 75


@dataclass(frozen=True)
class Application(Architecture):
    def exports(self) -> bool:
        """TensorFlow traces each of them."""
        return True


def families(seed: int) -> list[str]:
    return list(map(str, drawing.random_for(seed, "keras").permutation(list(_VARIANTS))))


def build(family: str, seed: int, scale: Scale) -> Application:
    random = drawing.random_for(seed, family)
    name = str(random.choice(_VARIANTS[family]))
    height, width = (max(side, _LEAST_SIDE) for side in samples.picture_sizes(random, scale)[0])
    keras.utils.set_random_seed(seed)
    application = getattr(keras.applications, name)
    create = partial(application, weights=None, include_top=False, input_shape=(height, width, 3))
    model = create()

    def pictures(batch: int) -> Any:
        images = samples.images(random, batch, (height, width))
        return (images.permute(0, 2, 3, 1).numpy() + 1) * 127.5

    calibrate(model, pictures(8))
    batch = int(random.choice(scale.batches))
    example, given = pictures(batch), pictures(batch)
    both = np.asarray(model(np.concatenate([given, example])))
    truth = Truth([both[:batch]], _in_float64(create, model.get_weights(), given))
    drawing.require_telling(truth, [both[batch:]])
    return Application(name, model, (example,), (given,), truth)


def _in_float64(create: Callable[[], Any], weights: Any, given: Any) -> Arrays:
    policy, floatx = keras.config.dtype_policy(), keras.config.floatx()
    keras.config.set_dtype_policy("float64")
    keras.config.set_floatx("float64")
    try:
        model = create()
        model.set_weights(weights)
        result = np.asarray(model(given))
    finally:
        keras.config.set_dtype_policy(policy)
        keras.config.set_floatx(floatx)
    assert result.dtype == np.float64
    return [result]
