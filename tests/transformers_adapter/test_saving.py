"""Saved stand-ins, in Python and in C."""

import pickle
import subprocess
from pathlib import Path
from unittest import mock

import pytest

import nnhal
import nnhal_transformers
from tests.c_api.toolchain import compile_program
from tests.transformers_adapter.families import (
    ON_CPU,
    assert_same_text,
    paired_with_stand_in,
    prompts,
)


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_a_saved_one_loads_with_no_tracing(family, tmp_path):
    model, stand_in = paired_with_stand_in(family)
    stand_in.save(tmp_path / "saved")
    with mock.patch("nnhal_torch.tracing.translation", side_effect=AssertionError):
        loaded = nnhal_transformers.compile(tmp_path / "saved", options=ON_CPU)
    assert isinstance(loaded, type(model))
    assert_same_text((model, loaded), prompts(6, 6), num_beams=2)
    assert_same_text((model, pickle.loads(pickle.dumps(loaded))), prompts(6))


def test_another_models_folder_is_left_alone(llama, tmp_path):
    llama[0].save_pretrained(tmp_path)
    with pytest.raises(nnhal.InvalidArgumentError, match="holds another model"):
        llama[1].save(tmp_path)


@pytest.mark.parametrize("name", ["nnhal.json", "config.json", "decoder.nnhal"])
@pytest.mark.parametrize("content", [None, "{", "[]"])
def test_a_damaged_folder_is_a_typed_error(llama, tmp_path, name, content):
    llama[1].save(tmp_path)
    (tmp_path / name).unlink()
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(nnhal.InvalidModelError):
        nnhal_transformers.load(tmp_path)


def test_the_c_example_gives_pytorchs_tokens(llama, tmp_path):
    llama[1].save(tmp_path)
    source = Path(__file__).parents[2] / "examples/c/generate.c"
    program, ids = compile_program([source], tmp_path / "generate"), prompts(270)["input_ids"]
    command = [program, tmp_path / "decoder.nnhal", "12", *map(str, ids[0].tolist())]
    expected = llama[0].generate(ids, max_new_tokens=12, eos_token_id=None)[0, 270:].tolist()
    assert [*map(int, subprocess.check_output(command).split())] == expected
    assert len(set(expected)) > 2
