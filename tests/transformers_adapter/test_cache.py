"""A cache holds what PyTorch computes from the whole text."""

import copy
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from tests.transformers_adapter.families import assert_close, paired_with_stand_in, prompts

STEPS = st.one_of(
    st.tuples(st.just("extend"), st.sampled_from([1, 1, 3, 40])),
    st.tuples(st.just("crop"), st.integers(0, 5)),
    st.tuples(st.just("pick"), st.lists(st.integers(0, 1), min_size=2, max_size=3)),
    st.tuples(st.just("copy"), st.none()),
)


def extend(pair, cache, text, new):
    found = pair[1](new, cache=cache).logits
    text = torch.cat([text, new], 1)
    assert_close(found, pair[0](text).logits[:, -new.shape[1] :])
    return text


@pytest.mark.filterwarnings("ignore:GPTNeoForCausalLM needs")
@pytest.mark.parametrize("family", ["llama", pytest.param("gpt_neo", marks=pytest.mark.slow)])
@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.lists(STEPS, min_size=2, max_size=6))
def test_it_grows_and_is_rewound_copied_and_reordered(family, steps):
    pair, ids = paired_with_stand_in(family), prompts(50, 50, 50)["input_ids"]
    cache = pair[1].new_cache(1)
    text = extend(pair, cache, ids[:2, :0], ids[:2, :40])
    for kind, amount in [*steps, ("extend", 2)]:
        if kind == "extend":
            text = extend(pair, cache, text, ids[: len(text), -amount:])
        elif kind == "crop":
            cache.crop(-amount)
            text = text[:, : text.shape[1] - amount]
        elif kind == "pick":
            cache.batch_select_indices(torch.tensor(amount))
            text = text[amount]
        else:
            original, cache = cache, copy.deepcopy(cache)
            original.crop(-3)
            extend(pair, original, text[:, :-3], ids[: len(text), 5:9])
        assert cache.get_seq_length() == text.shape[1]


@pytest.mark.parametrize("family", ["llama", pytest.param("lfm2", marks=pytest.mark.slow)])
def test_a_call_that_fails_part_way_leaves_it_as_it_was(family):
    pair, ids = paired_with_stand_in(family), prompts(40)["input_ids"]
    cache = pair[1].new_cache()
    text = extend(pair, cache, ids[:, :0], ids[:, :5])
    with pytest.raises(nnhal.InvalidArgumentError):
        pair[1](torch.cat([ids, torch.tensor([[101]])], 1), cache=cache)
    with pytest.raises(nnhal.DeadlineExceededError):
        pair[1](ids, cache=cache, deadline=1e-9)
    run = nnhal.CompiledModel.run

    def interrupted(*args, **kwargs):
        run(*args, **kwargs)
        raise KeyboardInterrupt

    with (
        mock.patch.object(nnhal.CompiledModel, "run", interrupted),
        pytest.raises(KeyboardInterrupt),
    ):
        pair[1](ids[:, :1], cache=cache)
    extend(pair, cache, text, ids[:, 20:23])


def test_rows_keep_their_own_source_as_they_trade_places(t5):
    source, ids = prompts(6, 3, side="right"), prompts(4, 4)["input_ids"]
    expected, first = (
        t5[0](**source, decoder_input_ids=ids),
        t5[1](**source, decoder_input_ids=ids[:, :3]),
    )
    first.cache.reorder_cache(torch.tensor([1, 0]))
    encoded = (first.encoder_last_hidden_state.flip(0),)
    found = t5[1](encoder_outputs=encoded, decoder_input_ids=ids[:, 3:].flip(0), cache=first.cache)
    assert_close(found.logits.flip(0), expected.logits[:, 3:])


def test_generate_goes_on_from_it(llama):
    cache, prompt = llama[1].new_cache(), prompts(7)["input_ids"]
    first = llama[1].generate(prompt, cache=cache, max_new_tokens=5)
    turn = torch.cat([first, prompt[:, :3]], 1)
    found = llama[1].generate(turn, cache=cache, max_new_tokens=8)
    assert found.tolist() == llama[0].generate(turn, max_new_tokens=8).tolist()
    assert_close(cache.layers[1].keys, llama[0](found[:, :-1]).cache.layers[1].keys)


def test_prompts_of_all_lengths_have_few_shapes_and_decoding_has_one(llama):
    shapes, run = [], nnhal.CompiledModel.run

    def recording(self, inputs, deadline):
        shapes.append(tuple(array.shape for array in inputs.values()))
        return run(self, inputs)

    with mock.patch.object(nnhal.CompiledModel, "run", recording):
        llama[1].generate(**prompts(5), min_new_tokens=200, max_new_tokens=200)
        assert len(set(shapes[1:])) == 1 and len(shapes) == 200
        shapes.clear()
        for length in range(1, 300, 3):
            llama[1](**prompts(length), logits_to_keep=1)
    assert len(set(shapes)) < 32 and {shape[-1] for shape in shapes} == {(1,)}
