import io

import pytest
import torch
from torch import nn
from torch.export import Dim

import nnhal
from tests.torch_adapter.checking import REFERENCE, Function, assert_same


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.MaxPool2d(2), nn.Flatten()
        )
        self.norm = nn.LayerNorm(16)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, image, *, gain, offset):
        self.calls += 1
        return {"y": self.norm(self.body(image)) * gain + offset * self.calls, "none": None}


def saved(program):
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def exported():
    net = Net().eval()
    shapes = {"image": {0: Dim("batch", max=9)}, "gain": None, "offset": None}
    kwargs = {"offset": torch.ones(1), "gain": 2}
    return net, torch.export.export(net, (torch.randn(3, 2, 6, 6),), kwargs, dynamic_shapes=shapes)


@pytest.mark.parametrize("form", ["program", "decomposed", "bytes", "path"])
def test_each_form_of_a_program_runs_with_its_state(exported, form, tmp_path):
    net, source = exported
    net.calls.zero_()
    if form == "decomposed":
        source = source.run_decompositions()
    elif form != "program":
        source = saved(source)
    if form == "path":
        (tmp_path / "net.pt2").write_bytes(source)
        source = tmp_path / "net.pt2"
    model = nnhal.compile(source, options=REFERENCE)
    assert [x.name for x in model.model.inputs] == ["image", "offset"]
    assert {"BatchNorm", "GroupNorm", "LayerNorm", "Linear"} - {
        x.type for x in model.model.ops
    } == {"Linear"}
    for batch in (1, 9):
        image, offset = torch.randn(batch, 2, 6, 6), torch.randn(1)
        assert_same(model(image, gain=2, offset=offset), net(image, gain=2, offset=offset))
    with pytest.raises(nnhal.InvalidArgumentError, match="9"):
        model(torch.randn(10, 2, 6, 6), gain=2, offset=offset)


def test_a_program_keeps_the_names_of_its_sizes(exported):
    assert nnhal.convert(exported[1]).inputs[0].shape == ("batch", 2, 6, 6)


@pytest.mark.parametrize("store", [lambda program: program, saved], ids=["live", "saved"])
def test_a_programs_guards_are_enforced(store):
    module = Function(lambda x: x + 1 if x.shape[0] % 3 == 0 else x - 1)
    program = torch.export.export(module, (torch.ones(6),), dynamic_shapes=(({0: Dim.AUTO},),))
    model = nnhal.compile(store(program), options=REFERENCE)
    assert_same(model(torch.ones(9)), module(torch.ones(9)))
    with pytest.raises(nnhal.InvalidArgumentError, match="needs sizes"):
        model(torch.ones(4))


def test_a_damaged_or_mislabelled_file_is_an_invalid_model(tmp_path):
    module = nn.Linear(64, 64)
    whole = saved(torch.export.export(module, (torch.ones(64),)))
    flipped = bytearray(whole)
    flipped[whole.index(module.weight.detach().numpy().tobytes()) + 9] ^= 1
    checkpoint = io.BytesIO()
    torch.save(module.state_dict(), checkpoint)
    contents = {"truncated": whole[:999], "damaged": flipped, "checkpoint": checkpoint.getvalue()}
    for words, content in contents.items():
        (tmp_path / "bad.pt2").write_bytes(content)
        with pytest.raises(nnhal.InvalidModelError, match=f"(is|a) {words}"):
            nnhal.convert(tmp_path / "bad.pt2")
