"""Whole models on `cpu` alone: tiny random ones of many families, and real ones as slow tests."""

import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim

import nnhal
from tests.torch_adapter.checking import CPU, assert_same, check, types

slow = pytest.mark.slow
SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
TEXT = SIZES | {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 8, "use_cache": False}
PATCHES = SIZES | {"image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
SEQ2SEQ = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 48,
    "decoder_ffn_dim": 48,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "use_cache": False,
}


def tiny(kind, settings):
    config = transformers.AutoConfig.for_model(kind, **settings)
    model = transformers.AutoModel.from_config(config).eval()
    for name, parameter in model.named_parameters():
        # Layers start out nearly idle, which would hide their mistakes.
        parameter.data += torch.randn_like(parameter) * (0.05 if "conv" in name else 0.1)
    return model


def calibrated(model, images):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        model.train()(images)
    return model.eval()


def tokens(batch, length, decoded=None):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1:, length // 2 + 1 :] = 0
    inputs = {"input_ids": torch.randint(3, 99, (batch, length)), "attention_mask": mask}
    return inputs | (
        {"decoder_input_ids": torch.randint(3, 99, (batch, decoded))} if decoded else {}
    )


def token_axes(example):
    batch, length, decoded = Dim("batch"), Dim("length"), Dim("decoded")
    return {name: {0: batch, 1: decoded if "decoder" in name else length} for name in example}


def check_model(model, *calls, dynamic=None):
    """Compiles for the first of `calls`, and compares on all of them."""
    compiled = nnhal.compile(model, kwargs=calls[0], dynamic_shapes=dynamic, options=CPU)
    for call in calls:
        with torch.no_grad():
            expected = model(**call)
        assert expected[0].std() > 1e-3 * expected[0].abs().max()
        assert_same(compiled(**call), expected, 1e-4)
    assert {part.device for part in compiled.report.partitions} == {"cpu"}
    return compiled


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bert", TEXT),
        ("gpt2", TEXT | {"use_cache": False}),
        ("llama", DECODER),
        pytest.param("mixtral", DECODER | {"num_local_experts": 4}, marks=slow),
        *(
            pytest.param(kind, TEXT, marks=slow)
            for kind in (
                "roberta",
                "distilbert",
                "mpnet",
                "albert",
                "electra",
                "deberta-v2",
                "modernbert",
            )
        ),
        *(
            pytest.param(kind, DECODER, marks=slow)
            for kind in ("qwen2", "qwen3", "mistral", "gemma2", "phi", "gpt_neox", "opt")
        ),
    ],
)
def test_text_models_take_any_batch_and_length(kind, settings):
    calls = tokens(1, 6), tokens(3, 9), tokens(1, 1)
    compiled = check_model(tiny(kind, settings), *calls, dynamic=token_axes(calls[0]))
    assert compiled.model.outputs[0].shape == ("batch", "length", 32)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (
            "t5",
            {
                "d_model": 32,
                "d_kv": 8,
                "d_ff": 48,
                "num_layers": 1,
                "num_heads": 4,
                "vocab_size": 99,
                "use_cache": False,
            },
        ),
        pytest.param("bart", SEQ2SEQ | {"vocab_size": 99}, marks=slow),
    ],
)
def test_encoder_decoders_take_any_lengths(kind, settings):
    calls = tokens(2, 6, 3), tokens(3, 40, 20), tokens(1, 5, 1)
    check_model(tiny(kind, settings), *calls, dynamic=token_axes(calls[0]))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("resnet", STAGES | {"embedding_size": 8}),
        ("vit", PATCHES),
        ("convnext", STAGES | {"num_stages": 2}),
        (
            "swin",
            {
                "image_size": 32,
                "patch_size": 2,
                "embed_dim": 8,
                "depths": [2, 1],
                "num_heads": [2, 2],
                "window_size": 4,
            },
        ),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (
                    "efficientnet",
                    {"width_coefficient": 0.25, "depth_coefficient": 0.2, "hidden_dim": 320},
                ),
                ("mobilenet_v2", {"depth_multiplier": 0.25}),
                ("regnet", STAGES | {"groups_width": 4}),
                ("dinov2", PATCHES | {"image_size": 48}),
                ("beit", PATCHES | {"use_relative_position_bias": True}),
                ("clip_vision_model", PATCHES),
                ("siglip_vision_model", PATCHES),
                ("segformer", {"depths": [1] * 4}),
            ]
        ),
    ],
)
def test_image_models_take_any_batch(kind, settings):
    model = calibrated(tiny(kind, settings), torch.randn(16, 3, 32, 32))
    calls = ({"pixel_values": torch.randn(batch, 3, 32, 32)} for batch in (1, 3))
    check_model(model, *calls, dynamic={"pixel_values": {0: Dim("batch")}})


def test_wav2vec2_takes_any_length():
    front = {"conv_dim": [8, 8], "conv_kernel": [10, 3], "conv_stride": [5, 2]}
    model = tiny(
        "wav2vec2",
        SIZES | front | {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2},
    )
    calls = ({"input_values": torch.randn(1, length)} for length in (400, 173))
    check_model(model, *calls, dynamic={"input_values": {1: Dim("samples", min=100)}})


def test_a_whisper_encoder_matches():
    model = tiny("whisper", SEQ2SEQ | {"max_source_positions": 10}).encoder
    check_model(model, {"input_features": torch.randn(1, 80, 20)})


def test_a_u_net_takes_any_image_size():
    class UNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.SiLU())
            self.middle = nn.Sequential(
                nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, padding=1), nn.InstanceNorm2d(8)
            )
            self.ups = nn.ModuleList(
                [nn.ConvTranspose2d(8, 4, 2, 2), nn.Upsample(scale_factor=2, mode="bilinear")]
            )
            self.head = nn.Conv2d(20, 2, 1)

        def forward(self, x):
            skip = self.down(x)
            return self.head(torch.cat([skip, *(up(self.middle(skip)) for up in self.ups)], 1))

    dynamic = ({2: 2 * Dim("h", min=2), 3: 2 * Dim("w", min=2)},)
    also = [(torch.randn(1, 3, 6, 20),)]
    check(UNet(), torch.randn(1, 3, 8, 8), dynamic=dynamic, also=also, tolerance=1e-4, options=CPU)


class Decoder(nn.Module):
    """Takes and returns the key-value tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, past):
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(past):
            cache.update(keys, values, layer)
        logits = self.model(input_ids, past_key_values=cache, use_cache=True)[0]
        return logits, [(layer.keys, layer.values) for layer in cache.layers]


def check_decoding(model, layers, heads, width):
    decoder, ids = Decoder(model).eval(), torch.tensor([[5]])
    past = [tuple(torch.zeros(2, 1, heads, 0, width)) for _ in range(layers)]
    dynamic = {"input_ids": {1: Dim("new", min=1)}, "past": [({2: Dim("past")},) * 2] * layers}
    compiled = nnhal.compile(decoder, (ids, past), dynamic_shapes=dynamic, options=CPU)
    assert "If" not in types(compiled)
    for count in (1, 1, 3, 1):
        ids = torch.randint(3, 99, (1, count))
        with torch.no_grad():
            expected = decoder(ids, past)
        assert_same(actual := compiled(ids, past), expected, 1e-4)
        past = actual[1]


def test_decoding_takes_any_past_length():
    check_decoding(tiny("gpt2", TEXT), layers=1, heads=4, width=8)


@slow
def test_llama_decoding_takes_any_past_length():
    check_decoding(tiny("llama", DECODER), layers=1, heads=2, width=8)


@slow
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_pretrained_classifiers_match(name):
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    check_model(model, {"pixel_values": torch.randn(1, 3, 224, 224)})


@slow
def test_pretrained_minilm_matches():
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    calls = tokens(2, 12), tokens(3, 128), tokens(1, 1)
    check_model(model, *calls, dynamic=token_axes(calls[0]))


@slow
def test_pretrained_distilgpt2_matches():
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    check_model(model, tokens(1, 64) | {"use_cache": False})
    check_decoding(model, layers=6, heads=12, width=64)


@slow
def test_pretrained_whisper_encoder_matches():
    model = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    check_model(model, {"input_features": torch.randn(1, 80, 3000)})


@slow
def test_pretrained_t5_matches():
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    calls = [call | {"use_cache": False} for call in (tokens(2, 12, 4), tokens(1, 30, 1))]
    check_model(model, *calls, dynamic=token_axes(tokens(1, 1, 1)))
