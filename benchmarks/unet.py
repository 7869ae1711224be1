"""A U-Net for segmentation: four halvings, batch norms, and transposed convolutions."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn

_WIDTHS = (32, 64, 128, 256, 512)
_CLASSES = 2


def _block(given: int, made: int) -> Any:
    layers = []
    for width in (given, made):
        layers += [
            nn.Conv2d(width, made, 3, padding=1, bias=False),
            nn.BatchNorm2d(made),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers)


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        rising = list(pairwise(reversed(_WIDTHS)))
        self.down = nn.ModuleList(_block(*pair) for pair in pairwise((3, *_WIDTHS)))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in rising)
        self.up = nn.ModuleList(_block(*pair) for pair in rising)
        self.head = nn.Conv2d(_WIDTHS[0], _CLASSES, 1)

    def forward(self, pixel_values: Any) -> tuple[Any]:
        x, skipped = self.down[0](pixel_values), []
        for block in self.down[1:]:
            skipped.append(x)
            x = block(nn.functional.max_pool2d(x, 2))
        for widen, block in zip(self.widen, self.up, strict=True):
            x = block(torch.cat([widen(x), skipped.pop()], 1))
        return (self.head(x),)
