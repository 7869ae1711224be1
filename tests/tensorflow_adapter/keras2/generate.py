"""Writes models.zip: small Keras 2 files, each with inputs and the outputs that Keras 2 gives.

Run it where the package tf-keras is installed: `TF_USE_LEGACY_KERAS=1 python generate.py`.
"""

import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

random = np.random.default_rng(0)


def floats(*shape):
    return random.uniform(-2, 2, shape).astype(np.float32)


def sequential():
    return keras.Sequential(
        [
            layers.RandomFlip(input_shape=(8, 9, 2)),
            layers.Normalization(),
            layers.Normalization(mean=[0.1, 0.2], variance=[2, 3]),
            layers.SeparableConv2D(3, 2, padding="same", activation="hard_sigmoid"),
            layers.DepthwiseConv2D(2, 2, "same", activation=layers.LeakyReLU(0.1)),
            layers.Conv2DTranspose(2, 3, 2, "same", output_padding=1, name="up/conv"),
            layers.Conv2DTranspose(2, 3, 2, "same", output_padding=0),
            layers.Conv2DTranspose(2, 2, 3, output_padding=2),
            layers.UpSampling2D(interpolation="bilinear"),
            layers.CenterCrop(7, 6),
            layers.Resizing(5, 5),
            layers.ThresholdedReLU(0.05),
            layers.LayerNormalization([1, 3]),
            layers.SpatialDropout2D(0.5),
            layers.Flatten(),
            layers.Dense(3, tf.nn.softmax),
        ]
    ), [floats(2, 8, 9, 2) * 5]


def local():
    parts = [
        layers.LocallyConnected2D(2, (2, 3), (1, 2), activation="tanh"),
        layers.ConvLSTM1D(2, 1),
        layers.LocallyConnected1D(3, 2, use_bias=False),
    ]
    return keras.Sequential([keras.Input((4, 7, 2)), *parts]), [floats(2, 4, 7, 2)]


def nested():
    def block(trainable):
        x = keras.Input((3,))
        y = layers.Dense(3, trainable=trainable)(layers.BatchNormalization()(x))
        return keras.Model(x, layers.Dense(3)(layers.BatchNormalization(trainable=trainable)(y)))

    frozen, shared = block(True), layers.Dense(3, "swish")
    frozen.trainable = False
    tower = keras.Sequential([block(False), frozen, layers.Dense(3)])
    z, a = keras.Input((3,), name="z"), keras.Input((4, 3), name="a")
    steps = layers.TimeDistributed(keras.Sequential([layers.Dense(2), layers.BatchNormalization()]))
    joined = layers.Add()([tower(shared(z), training=False), tower(z)])
    return keras.Model([z, a], [joined, steps(shared(a))]), [floats(2, 3), floats(2, 4, 3)]


def operations():
    x = keras.Input((None, 4))
    y = tf.nn.relu6(x + 3) * (1 / 6) - x[:, ::-1, :1]
    left, right = tf.split(2 / (1 + tf.square(y)), 2, axis=-1)
    y = tf.concat([right, left[..., 0, None]], -1)
    y = tf.reshape(tf.transpose(y, [0, 2, 1]), [tf.shape(x)[0], -1])
    y = tf.reduce_mean(y, 1, keepdims=True) * tf.cast(y > 1, tf.float32)
    attended = layers.MultiHeadAttention(2, 2)(x, x * 2)
    return keras.Model(x, {"y": y, "attended": attended}), [floats(2, 5, 4)]


def recurrent():
    tokens, signal = keras.Input((None,), dtype="int32"), keras.Input((None, 3))
    x = layers.Embedding(4, 3, mask_zero=True)(tokens)
    x = layers.Bidirectional(layers.GRU(2, "hard_sigmoid", return_sequences=True))(
        layers.Add()([x, signal])
    )
    _, *state = layers.LSTM(3, return_state=True)(layers.Concatenate()([x, signal]))
    y = layers.LSTM(3, return_sequences=True)(signal, initial_state=state)
    y = layers.GRU(2, return_sequences=True, recurrent_activation="hard_sigmoid")(y)
    last = layers.RNN([layers.SimpleRNNCell(2), layers.GRUCell(2, reset_after=False)])(y)
    given = [np.int32([[1, 2, 0, 3, 0], [0, 3, 1, 0, 0]]), floats(2, 5, 3)]
    return keras.Model([tokens, signal], [x, last]), given


def cells():
    parts = [layers.LSTM(3, return_sequences=True), layers.GRU(2)]
    return keras.Sequential([keras.Input((None, 3)), *parts]), [floats(2, 5, 3)]


def write(archive, make, folder):
    model, inputs = make()
    model.set_weights([w + random.uniform(-0.1, 0.2, w.shape) for w in model.get_weights()])
    for layer in model.layers:
        layer.finalize_state()
    path = folder / (make.__name__ if make is cells else f"{make.__name__}.h5")
    model.save(path)
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        archive.write(file, file.relative_to(folder))
    outputs = tf.nest.flatten(model(inputs if len(inputs) > 1 else inputs[0], training=False))
    for role, arrays in (("inputs", inputs), ("outputs", outputs)):
        np.savez(data := io.BytesIO(), *arrays)
        archive.writestr(f"{make.__name__}.{role}.npz", data.getvalue())


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    target = Path(__file__).with_name("models.zip")
    with (
        zipfile.ZipFile(target, "w", zipfile.ZIP_LZMA) as zipped,
        tempfile.TemporaryDirectory() as tmp,
    ):
        for maker in (sequential, local, nested, operations, recurrent, cells):
            write(zipped, maker, Path(tmp))
