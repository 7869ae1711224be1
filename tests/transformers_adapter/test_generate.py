"""`generate`, calls and `pipeline`, against the model that is stood in for."""

import json

import pytest
import tokenizers
import torch
import transformers

import nnhal
from nnhal.cli.main import main
from tests.transformers_adapter.families import assert_close, assert_same_text, prompts


@pytest.fixture(scope="module")
def tokenizer():
    words = ["<pad>", "<s>", "</s>", *(f"w{number}" for number in range(3, 101))]
    table = tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "<s>")
    core = tokenizers.Tokenizer(table)
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="</s>", padding_side="left"
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"do_sample": True, "top_k": 20, "top_p": 0.9, "temperature": 0.7},
        {"do_sample": True, "num_return_sequences": 3},
        {"num_beams": 4, "num_return_sequences": 2, "max_new_tokens": 70, "min_new_tokens": 70},
        {"suppress_tokens": [*range(40), 500], "begin_suppress_tokens": [*range(40, 90)]},
        {"eos_token_id": [*range(3, 30)], "min_new_tokens": 5},
        {"use_cache": False},
        {"prefill_chunk_size": 4},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_settings_mean_what_they_do_in_pytorch(llama, settings):
    assert_same_text(llama, prompts(9, 3, 5), **settings)


def test_a_draft_is_rewound(llama):
    prompt = {"input_ids": prompts(5)["input_ids"].repeat(1, 3)}
    assert_same_text(llama, prompt, prompt_lookup_num_tokens=3, repetition_penalty=1.0)


def test_streamers_and_criteria_see_the_same_tokens(llama):
    def seen(model):
        class Recorder(list):
            def put(self, tokens):
                self.append(tokens.tolist())

            def end(self):
                self.append("end")

        criteria = [lambda ids, _: ids.sum(1) % 7 == 0]
        criteria, recorder = transformers.StoppingCriteriaList(criteria), Recorder()
        model.generate(
            **prompts(4, 2), max_new_tokens=40, streamer=recorder, stopping_criteria=criteria
        )
        return recorder

    assert seen(llama[1]) == (expected := seen(llama[0]))
    assert 3 < len(expected) < 42


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_call_gives_all_logits_and_the_loss(llama, side):
    batch = prompts(300, 41, side=side)
    real = batch["attention_mask"].bool()
    labels = batch["input_ids"].masked_fill(~(real & real.roll(1, 1)), -100)
    expected, found = (model(**batch, labels=labels) for model in llama)
    assert_close(found.logits[real], expected.logits[real])
    assert found.loss.item() == pytest.approx(expected.loss.item(), rel=1e-5)
    kept = torch.tensor([299, 2, 270])
    assert_close(llama[1](**batch, logits_to_keep=kept).logits[0], expected.logits[0, kept])


def test_a_call_of_an_encoder_and_a_decoder(t5):
    batch = prompts(9, 4, side="right") | {"decoder_input_ids": prompts(5, 5)["input_ids"]}
    expected, found = (model(**batch) for model in t5)
    assert_close(found.logits, expected.logits)
    assert list(t5[1].reports) == ["encoder", "cross_attention", "decoder"]


def test_a_text_past_the_models_length_is_refused(llama):
    with pytest.raises(nnhal.InvalidArgumentError, match=r"401 tokens.*at most 400"):
        llama[1].generate(**prompts(401), max_new_tokens=1)
    assert_same_text(llama, prompts(395), max_new_tokens=5)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"output_attentions": True}, nnhal.UnsupportedError, "output_attentions"),
        ({"inputs_embeds": torch.zeros(1, 3, 32)}, nnhal.UnsupportedError, "inputs_embeds"),
        ({"cache": transformers.DynamicCache()}, nnhal.InvalidArgumentError, "new_cache"),
        ({"attention_mask": torch.ones(1, 2)}, nnhal.InvalidArgumentError, r"shape \(1, 3\)"),
        ({"input_ids": torch.ones(1, 3)}, nnhal.InvalidArgumentError, "int64, not float32"),
        ({"input_ids": torch.tensor([[1, 2, 101]])}, nnhal.InvalidArgumentError, "101"),
        ({"input_ids": torch.zeros(1, 0).long()}, nnhal.InvalidArgumentError, "1 or more"),
        ({"logits_to_keep": torch.tensor([3])}, nnhal.InvalidArgumentError, "logits_to_keep"),
    ],
)
def test_what_it_cannot_take_is_a_typed_error(llama, given, error, message):
    with pytest.raises(error, match=message):
        llama[1](**prompts(3) | given)


def test_a_pipeline_takes_it(llama, tokenizer):
    texts, settings = ["w5 w9 w40", "w77"], {"max_new_tokens": 6, "do_sample": False}
    settings["repetition_penalty"] = 5.0
    expected, found = (
        transformers.pipeline("text-generation", model, tokenizer=tokenizer, batch_size=2)(
            texts, **settings
        )
        for model in llama
    )
    assert found == expected and len(set(found[0][0]["generated_text"].split())) > 4


def test_the_command_streams_text_and_prints_rates(llama, tokenizer, tmp_path, capsys):
    llama[1].save(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    command = ["generate", str(tmp_path), "--max-new-tokens", "8", "--prompt"]
    assert main([*command, "w5 w9 w40"]) == 0
    expected = llama[0].generate(torch.tensor([[5, 9, 40]]), max_new_tokens=8)[0, 3:]
    text, rates = capsys.readouterr()
    assert text.split() == tokenizer.decode(expected).split()
    assert "prompt: 3 tokens" in rates and "decoding: 7 tokens" in rates
    assert main([*command, "w5 w9 w40", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["text"] == text.rstrip()
    for prompt, cause in (("", "is empty"), ("w5 " * 401, "at most 400")):
        assert main([*command, prompt]) == 2
        assert cause in capsys.readouterr().err
