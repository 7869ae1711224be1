"""Real pictures, sentences and speech. Those for testing come from other sources than the rest."""

import re
from collections.abc import Iterator
from itertools import count, cycle
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.keras_models import SIDE

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_PHOTOGRAPHS = {
    False: ("astronaut.png", "coffee.png", "motorcycle_left.png", "ihc.png", "camera.png"),
    True: ("chelsea.png", "rocket.jpg", "coins.png", "retina.jpg"),
}
# From Debian's pocketsphinx-testdata, at 16 kHz.
_RECORDINGS = Path("/usr/share/pocketsphinx/test/data")
_SECOND = 16000


def pictures(testing: bool, mean: Any, deviation: Any) -> Iterator[list[Any]]:
    """Squares of 40% to 100% of the height of scikit-image's photographs."""
    import skimage.data
    from PIL import Image

    folder, random = Path(skimage.data.__file__).parent, np.random.default_rng(0)
    for photograph in cycle(Image.open(folder / n).convert("RGB") for n in _PHOTOGRAPHS[testing]):
        side = int(min(photograph.size) * random.uniform(0.4, 1))
        left, top = (int(random.integers(size - side + 1)) for size in photograph.size)
        crop = photograph.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
        pixels = (np.asarray(crop) / 255 - mean) / deviation
        yield [np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)]


def sentences(testing: bool) -> Iterator[list[Any]]:
    """Passages of one to five sentences from Python's reference manual, of up to 128 tokens."""
    from pydoc_data.topics import topics

    from transformers import AutoTokenizer

    tokenizer, random = AutoTokenizer.from_pretrained(MINILM), np.random.default_rng(0)
    paragraphs = {" ".join(p.split()) for text in topics.values() for p in text.split("\n\n")}
    prose = sorted(p for p in paragraphs if re.fullmatch(r"[A-Z][^=>|+]{80,700}\.", p))
    for text in random.permutation(prose)[int(testing) :: 2]:
        tokens = tokenizer(str(text), truncation=True, max_length=128, return_tensors="np")
        yield [tokens["input_ids"], tokens["attention_mask"]]


def speech(testing: bool) -> Iterator[list[Any]]:
    """The cepstral coefficients of a second of it, as the keyword spotter's own graph has them."""
    import tensorflow as tf

    if not _RECORDINGS.is_dir():
        raise SystemExit("the keyword spotter needs speech: install pocketsphinx-testdata")
    paths = sorted(_RECORDINGS.glob("*/*.wav"))[int(testing) :: 2]
    waves, random = (
        [tf.audio.decode_wav(p.read_bytes())[0] for p in paths],
        np.random.default_rng(0),
    )
    for index in count():
        wave = waves[index % len(waves)]
        start = random.integers(len(wave) - _SECOND)
        spectrogram = tf.raw_ops.AudioSpectrogram(
            input=wave[start : start + _SECOND], window_size=640, stride=320, magnitude_squared=True
        )
        features = tf.raw_ops.Mfcc(
            spectrogram=spectrogram, sample_rate=_SECOND, dct_coefficient_count=10
        )
        yield [features.numpy()]
