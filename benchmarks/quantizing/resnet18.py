"""ResNet-18, with the layer names of timm's checkpoints."""

from collections import OrderedDict
from typing import Any

from torch import nn


class _Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut * (stride > 1))

    def forward(self, x: Any) -> Any:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


def resnet18(width: int = 64) -> Any:
    layers = OrderedDict(
        conv1=nn.Conv2d(3, width, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(width),
        act1=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
    )
    for stage in range(4):
        inputs, outputs = width << max(stage - 1, 0), width << stage
        layers[f"layer{stage + 1}"] = nn.Sequential(
            _Block(inputs, outputs), _Block(outputs, outputs)
        )
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(8 * width, 1000))
    return nn.Sequential(layers).eval()
