"""Files from PyTorch's two exporters, at other sizes than they were exported with."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import nnhal
from tests.onnx_adapter.oracle import assert_heavy_on_cpu, check, normal

pytestmark = pytest.mark.filterwarnings("ignore")


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.InstanceNorm2d(8), nn.Mish())
        self.deep = nn.Sequential(nn.Conv2d(8, 8, 4, padding="same"), nn.GroupNorm(2, 8))
        self.up = nn.ConvTranspose2d(16, 4, 3, 2, 1, 1)

    def forward(self, x):
        y = self.down(x)
        z = self.deep(functional.max_pool2d(y, 3, 2, 1, ceil_mode=True))
        z = functional.interpolate(z, size=y.shape[2:], mode="bilinear")
        return (
            self.up(torch.cat([y, z], 1)),
            functional.interpolate(y, size=x.shape[2:]),
            functional.pad(functional.pixel_shuffle(y, 2), (1, 2, 1, 0), "reflect"),
            functional.adaptive_avg_pool2d(y, 1).squeeze(-1).squeeze(-1),
        )


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(16, 8, 2, bidirectional=True)

    def forward(self, x):
        lengths = torch.arange(x.size(1)) % 3 + 1
        y, (_, cell) = self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, False, False))
        return nn.utils.rnn.pad_packed_sequence(y)[0], cell


class Irregular(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16)

    def forward(self, x):
        y = self.linear(x)
        y[:, 1:3] = 0
        y[x > 1] = 2
        return torch.repeat_interleave(y, (x[0, :, 0].abs() * 3).long(), 1), y[x > 0].cumsum(0)


@pytest.mark.parametrize(
    ("module", "example", "other", "dynamo"),
    [
        (Segmenter, (2, 3, 32, 48), (3, 3, 42, 20), False),
        pytest.param(Segmenter, (2, 3, 32, 48), (3, 3, 42, 20), True, marks=pytest.mark.slow),
        (Packed, (4, 3, 16), (6, 5, 16), False),
        (Irregular, (2, 7, 16), (3, 11, 16), False),
    ],
)
def test_an_exported_module_runs_at_other_sizes(tmp_path, module, example, other, dynamo):
    torch.manual_seed(0)
    axes = [axis for axis, size in enumerate(example) if size != other[axis]]
    if dynamo:
        settings = {"dynamic_shapes": (dict.fromkeys(axes, torch.export.Dim.AUTO),)}
    else:
        settings = {"dynamic_axes": {"x": axes}, "opset_version": 13}
    path, args = tmp_path / "m.onnx", (torch.tensor(normal(*example)),)
    torch.onnx.export(module().eval(), args, path, input_names=["x"], dynamo=dynamo, **settings)
    assert_heavy_on_cpu(check(path, {"x": normal(*example)}, {"x": normal(*other)}))


@pytest.mark.slow
@pytest.mark.parametrize(("dynamo", "layer"), [(False, "/deep/deep.0/Conv"), (True, "deep.0/")])
def test_operators_know_the_module_that_they_came_from(tmp_path, dynamo, layer):
    args = (torch.zeros(1, 3, 8, 8),)
    torch.onnx.export(Segmenter().eval(), args, tmp_path / "m.onnx", dynamo=dynamo)
    sources = [op.source for op in nnhal.convert(tmp_path / "m.onnx").ops if op.type == "Conv"]
    assert sources[1].startswith(layer)
