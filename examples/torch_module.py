"""Train a PyTorch module of your own: `python examples/torch_module.py [STEPS]`."""

import sys

from torch import nn

import swath


class Residual(nn.Module):
    """Inputs to features. Swath passes `input_shape`, and puts the actor's and the critic's heads on top."""

    def __init__(self, input_shape, width=64):
        super().__init__()
        self.embed = nn.Linear(input_shape[0], width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU())

    def forward(self, inputs):
        x = self.embed(inputs)
        return x + self.block(x)


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
run = swath.train({"env": "CartPole-v1", "network": {"module": Residual, "hidden": [64]}, "stop": {"steps": steps}})

player = swath.load_policy(run.folder, network=Residual).player()
print(f"{run.evaluation}; with the pole falling right, the loaded policy takes action {player.act([0, 0, 0.1, 1])}")
