"""Each kind of architecture gives what PyTorch does."""

import pytest
import torch

import nnhal
import nnhal_transformers
from tests.transformers_adapter.families import (
    CAUSAL,
    GROUPED,
    ON_CPU,
    PAIRED,
    assert_close,
    assert_same_text,
    paired_with_stand_in,
    prompts,
    tiny,
)

QUICK = {"llama", "mixtral", "t5", "bert"}
ENCODERS = {
    "bert": ("AutoModelForMaskedLM", {}),
    "roberta": ("AutoModelForSequenceClassification", {}),
    "distilbert": ("AutoModelForQuestionAnswering", {}),
    "mpnet": ("AutoModel", {}),
    "deberta-v2": ("AutoModel", {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    "modernbert": ("AutoModel", {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2}),
    "qwen3": ("AutoModel", {}),
}


def cases(names):
    return [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.filterwarnings("ignore:GPTNeoForCausalLM needs its cache's length as a size")
@pytest.mark.parametrize("family", cases([*CAUSAL, *PAIRED]))
def test_tokens_and_logits(family):
    pair = paired_with_stand_in(family)
    batch = prompts(19, 7, side="right" if family in PAIRED else "left")
    assert_same_text(pair, prompts(1), min_new_tokens=12)
    assert_same_text(pair, prompts(6), min_new_tokens=12, num_beams=3)
    assert_same_text(pair, batch, min_new_tokens=12)
    settings = {"max_new_tokens": 6, "return_dict_in_generate": True, "output_logits": True}
    expected, found = (torch.stack(model.generate(**batch, **settings).logits) for model in pair)
    assert_close(found, expected)


@pytest.mark.parametrize("family", cases(ENCODERS))
def test_an_encoder_takes_any_batch_and_length(family):
    kind, changes = ENCODERS[family]
    model = tiny(family, kind, intermediate_size=64, **changes)
    stand_in = nnhal_transformers.compile(model, options=ON_CPU)
    for batch in (prompts(1, 1), prompts(30, 4, 11, side="right"), prompts(200)):
        if family == "bert":
            batch["token_type_ids"] = batch["input_ids"] % 2
        found, expected = stand_in(**batch), model(**batch)
        assert type(found) is type(expected)
        assert_close(found[0], expected[0])
    assert_close(stand_in(batch["input_ids"])[0], model(batch["input_ids"])[0])
    with pytest.raises(nnhal.InvalidArgumentError, match=r"401 tokens.*at most 400"):
        stand_in(**prompts(401))


@pytest.mark.slow
def test_frequencies_that_change_with_the_length_end_the_text_there():
    rope = {"rope_type": "longrope", "short_factor": [1.0, 2.0, 3.0, 4.0], "long_factor": [5.0] * 4}
    model = tiny("phi3", rope_parameters=rope, original_max_position_embeddings=32)
    stand_in = nnhal_transformers.compile(model, options=ON_CPU)
    assert_close(stand_in(**prompts(32)).logits, model(**prompts(32)).logits)
    with pytest.raises(nnhal.InvalidArgumentError, match="at most 32"):
        stand_in(**prompts(33))


@pytest.mark.parametrize(
    ("dtype", "weights", "layer", "tolerance"),
    [
        (torch.bfloat16, None, "MixedLinear", 5e-3),
        pytest.param(torch.float16, None, "MixedLinear", 5e-3, marks=pytest.mark.slow),
        pytest.param(torch.bfloat16, "int8", "BlockLinear", 0.1, marks=pytest.mark.slow),
    ],
)
def test_narrow_weights_stay_narrow(dtype, weights, layer, tolerance, tmp_path):
    model = tiny("llama", num_hidden_layers=1, vocab_size=8000, tie_word_embeddings=True).to(dtype)
    stand_in = nnhal_transformers.compile(model, weights=weights, options=ON_CPU)
    assert model.dtype == dtype
    assert_close(stand_in(**prompts(9)).logits, model.float()(**prompts(9)).logits, tolerance)
    stand_in.save(tmp_path)
    kinds = [op.type for op in nnhal.load(tmp_path / "decoder.nnhal").ops]
    assert kinds.count(layer) == 8 and kinds.count("RotaryEmbedding") == 2
    size = (tmp_path / "decoder.nnhal").stat().st_size
    assert size < (1.4 if weights else 2.3) * model.num_parameters()


def test_float32_weights_take_16_bits_only_where_that_is_exact(tmp_path):
    model = tiny("llama", num_hidden_layers=1, vocab_size=600).half().float()
    model.lm_head.weight.data[-1, -1] = 1 + 2**-20
    stand_in = nnhal_transformers.compile(model, options=ON_CPU)
    assert_close(stand_in(**prompts(9)).logits, model(**prompts(9)).logits, 1e-5)
    stand_in.save(tmp_path)
    kinds = [op.type for op in nnhal.load(tmp_path / "decoder.nnhal").ops]
    assert (kinds.count("MixedLinear"), kinds.count("Linear")) == (7, 1)


@pytest.mark.slow
def test_a_model_whose_trace_differs_from_it_is_refused():
    model = tiny("llama", **GROUPED, num_hidden_layers=1)
    model.model.norm.register_forward_hook(lambda _, x, y: y + torch.compiler.is_exporting())
    with pytest.raises(nnhal.UnsupportedError, match="other logits than PyTorch"):
        nnhal_transformers.compile(model)


def test_wrong_arguments_are_refused(llama):
    with pytest.raises(nnhal.UnsupportedError, match=r"call eval\(\)"):
        nnhal_transformers.compile(tiny("llama").train())
    with pytest.raises(nnhal.InvalidArgumentError, match="'int8' or 'int4'"):
        nnhal_transformers.compile(llama[0], weights="int3")
    for wrong in ("gpt2", torch.nn.ReLU(), llama[1]):
        with pytest.raises(nnhal.InvalidArgumentError, match="expected a model of transformers"):
            nnhal_transformers.compile(wrong)
