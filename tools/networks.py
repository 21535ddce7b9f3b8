"""More small networks for `tools.calibrate_networks`, with the same methods as the example's `NextByte`."""

from functools import cache

import torch
from matplotlib.cbook import get_sample_data
from matplotlib.image import imread
from torch import nn


class Classifier(nn.Module):
    """A residual network that learns, by SGD with momentum, the ten classes that a fixed random network assigns."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(16, 64)
        self.block = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
        self.last = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 10))

    def optimizer(self):
        return torch.optim.SGD(self.parameters(), momentum=0.9, weight_decay=5e-5, fused=True)

    def batch(self, size, generator=None, validation=False):
        inner, outer = teacher()
        inputs = torch.randn(size, 16, generator=generator)
        return inputs, (torch.cos(inputs @ inner) @ outer).argmax(1)

    def loss(self, inputs, targets):
        hidden = self.first(inputs)
        return nn.functional.cross_entropy(self.last(hidden + self.block(hidden)), targets)


class Photograph(nn.Module):
    """A network that learns, by AdamW, the colour of a photograph as a function of the position."""

    def __init__(self):
        super().__init__()
        self.frequencies = 20 * torch.randn(2, 24, generator=torch.Generator().manual_seed(0))
        self.layers = nn.Sequential(nn.Linear(48, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))

    def optimizer(self):
        return torch.optim.AdamW(self.parameters(), weight_decay=0.01, fused=True)

    def batch(self, size, generator=None, validation=False):
        positions = torch.rand(size, 2, generator=generator)
        rows, columns = (512 * positions).long().T
        return positions, photograph()[rows, columns]

    def loss(self, positions, colours):
        phases = positions @ self.frequencies
        return nn.functional.mse_loss(self.layers(torch.cat([phases.sin(), phases.cos()], 1)), colours)


@cache
def teacher():
    generator = torch.Generator().manual_seed(0)
    return torch.randn(16, 32, generator=generator) / 4, torch.randn(32, 10, generator=generator)


@cache
def photograph():
    """Return Matplotlib's sample photograph, scaled to a mean of 0 and a variance of 1."""
    pixels = torch.tensor(imread(get_sample_data("grace_hopper.jpg", asfileobj=False))[:512, :512]).float()
    return (pixels - pixels.mean()) / pixels.std()
