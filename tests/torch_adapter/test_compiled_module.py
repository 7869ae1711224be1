import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import nnhal
from tests.torch_adapter.checking import CPU, Function, assert_same, check, compiled


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.config = nn.Embedding(9, 4), SimpleNamespace(width=4)

    def forward(self, ids, mask=None):
        return self.table(ids) if mask is None else self.table(ids) * mask[..., None]


@pytest.fixture(scope="module")
def tokens():
    module, batch = Tokens().eval(), {"ids": torch.tensor([[1, 2, 3]]), "mask": torch.ones(1, 3)}
    return module, batch, nnhal.compile(module, kwargs=batch, options=CPU)


def test_a_compiled_model_takes_the_place_of_a_submodule(tmp_path):
    parent, x = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)), torch.randn(5, 3)
    expected, seen = parent(x), []
    parent[0] = nnhal.compile(parent[0], x, dynamic_shapes={0: "batch"}, options=CPU)
    parent[0].register_forward_hook(lambda module, args, y: seen.append(y.shape))
    assert isinstance(parent[0], nnhal.CompiledModel)
    assert_same(parent.train().eval().to("cpu")(x), expected)
    assert (seen, parent[0].out_features) == ([(5, 4)], 4)
    assert list(parent.state_dict()) == ["1.weight", "1.bias"]
    assert "nnhal.Model" in repr(parent)
    parent(x).sum().backward()
    assert parent[1].weight.grad.abs().sum() > 0
    torch.save(parent, tmp_path / "parent.pt")
    for twin in (copy.deepcopy(parent), torch.load(tmp_path / "parent.pt", weights_only=False)):
        assert_same(twin(x[:2]), expected[:2])
    assert_same(torch.compile(parent, backend="eager")(x), expected)
    with pytest.raises(nnhal.UnsupportedError, match="0 is compiled already"):
        nnhal.convert(parent, x)


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_trace_does_not_take_its_result_for_a_constant(tokens):
    _, batch, model = tokens
    with pytest.raises(nnhal.UnsupportedError, match="cannot see into"):
        torch.jit.trace(lambda ids, mask: model(ids, mask), tuple(batch.values()))


def test_a_parent_can_read_its_settings(tokens):
    assert tokens[2].config.width == 4
    assert not hasattr(tokens[2], "table")


def test_strings_name_dynamic_sizes():
    x, dynamic = torch.randn(2, 3), (({0: "rows"}, ["rows", None]),)
    model = check(torch.add, x, x, dynamic=dynamic, also=[(x[:1], x[1:])], options=CPU)
    assert [info.shape for info in model.model.inputs] == [("rows", 3)] * 2
    with pytest.raises(nnhal.InvalidArgumentError, match="says rows = 2"):
        compiled(torch.neg, x, dynamic=({0: "rows", 1: "rows"},))


def test_another_length_is_told_the_dynamic_shapes_that_work(tokens):
    module, batch, model = tokens
    longer = {name: x.repeat(1, 2) for name, x in batch.items()}
    wish = {"ids": {1: "size_0"}, "mask": {1: "size_0"}}
    for call in (lambda: model(**longer), lambda: model.run(longer)):
        with pytest.raises(nnhal.InvalidArgumentError) as caught:
            call()
        assert f"dynamic_shapes={wish}" in str(caught.value)
    model = nnhal.compile(module, kwargs=batch, dynamic_shapes=wish, options=CPU)
    assert_same(model(**longer), module(**longer))


def test_a_dict_of_arguments_is_told_how_to_be_passed(tokens):
    module, batch, model = tokens
    with pytest.raises(nnhal.InvalidArgumentError, match="`kwargs=`"):
        nnhal.convert(module, batch)
    with pytest.raises(nnhal.InvalidArgumentError, match=r"\*\* before it"):
        model(batch)


def test_training_mode_is_told_only_to_call_eval():
    skipping = Function(lambda x: -x if skipping.training and x.sum() < 0 else x)
    for module in (nn.Dropout(), skipping):
        with pytest.raises(nnhal.UnsupportedError, match=r"call eval\(\) on it first$"):
            nnhal.convert(module, torch.ones(2))
        assert module.training


@pytest.mark.slow
def test_an_encoder_is_replaced_with_the_arguments_that_its_parent_passes():
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    parent = BertForSequenceClassification(BertConfig(num_hidden_layers=1, **sizes)).eval()
    batch, encoder = {"input_ids": torch.randint(50, (2, 6))}, parent.bert
    expected = parent(**batch).logits
    parent.bert = nnhal.compile(encoder, kwargs=batch, options=CPU)
    with pytest.raises(nnhal.InvalidArgumentError, match=r"return_dict.*`kwargs=`"):
        parent(**batch)
    parent.bert = nnhal.compile(encoder, kwargs=batch | {"return_dict": True}, options=CPU)
    assert_same(parent(**batch).logits, expected)
