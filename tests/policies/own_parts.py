"""A user's networks and connectors, in a module that other processes can import."""

from dataclasses import dataclass

import torch
from torch import nn


class Normed(nn.Sequential):
    def __init__(self, input_shape, size=6):
        super().__init__(nn.BatchNorm1d(input_shape[0]), nn.Linear(input_shape[0], size), nn.Dropout(0.5), nn.Tanh())


class Whole(nn.Module):
    def __init__(self, outputs=3):
        super().__init__()
        self.actor, self.critic, self.scale = nn.Linear(3, outputs), nn.Linear(3, 1), nn.Parameter(torch.tensor(2.0))
        self.frozen = nn.Parameter(torch.ones(3), requires_grad=False)

    def forward(self, x):
        return self.actor(x * self.frozen) * self.scale, self.critic(x)


@dataclass
class Shift:
    by: float = 1.0

    def __call__(self, observations):
        return observations + self.by
