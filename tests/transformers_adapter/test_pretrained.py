"""Published models in float32 give PyTorch's greedy tokens."""

import numpy as np
import pytest
import torch
import transformers

import nnhal_transformers
from tests.transformers_adapter.families import ON_CPU, assert_same_text

pytestmark = pytest.mark.slow
TEXTS = ["translate English to German: The house by the river is very old.", "Once upon a time"]


def pair_of(kind, name):
    model = kind.from_pretrained(name, dtype=torch.float32)
    return model, nnhal_transformers.compile(model, options=ON_CPU)


@pytest.mark.parametrize(
    ("kind", "name", "side"),
    [
        (transformers.AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M-Instruct", "left"),
        (transformers.AutoModelForCausalLM, "openai-community/gpt2", "left"),
        (transformers.AutoModelForSeq2SeqLM, "google-t5/t5-small", "right"),
    ],
)
def test_text(kind, name, side):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    pair, batch = pair_of(kind, name), tokenizer(TEXTS, padding=True, return_tensors="pt")
    settings = {"repetition_penalty": 1.0, "do_sample": False}
    assert_same_text(pair, batch, max_new_tokens=24, min_new_tokens=24, **settings)
    assert_same_text(pair, tokenizer(TEXTS[0], return_tensors="pt"), num_beams=2, **settings)


def test_speech():
    processor = transformers.AutoProcessor.from_pretrained(name := "openai/whisper-tiny")
    pair = pair_of(transformers.AutoModelForSpeechSeq2Seq, name)
    time = np.arange(80000, dtype=np.float32) / 16000
    sound = 0.3 * np.sin(2 * np.pi * (200 + 100 * np.sin(3 * time)) * time) * np.sin(5 * time)
    features = processor(sound, sampling_rate=16000, return_tensors="pt")
    assert_same_text(pair, features, min_new_tokens=12)
    parts = {"tokenizer": processor.tokenizer, "feature_extractor": processor.feature_extractor}
    expected, found = (
        transformers.pipeline("automatic-speech-recognition", model, **parts)(
            sound, return_timestamps=True, generate_kwargs={"max_new_tokens": 8, "num_beams": 1}
        )
        for model in pair
    )
    assert found == expected and found["text"]


def test_a_classifier_in_a_pipeline():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(name), ["Lovely!", "Dull, sadly."]
    expected, found = (
        transformers.pipeline("text-classification", model, tokenizer=tokenizer)(
            texts, batch_size=2
        )
        for model in pair_of(transformers.AutoModelForSequenceClassification, name)
    )
    assert found == [row | {"score": pytest.approx(row["score"], rel=1e-5)} for row in expected]
    assert [row["label"] for row in found] == ["POSITIVE", "NEGATIVE"]
