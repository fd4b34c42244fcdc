"""Train a forward model beside PPO: `python examples/forward_model.py [STEPS]`.

From the policy's memory at one step and the next five actions, a head of its own predicts how the
observation will have changed. Its gradients shape the memory too.
"""

import sys

import swath

AHEAD, MEMORY, OBSERVATION = 5, 32, 4
head = swath.MLP("forward", [MEMORY + AHEAD, 64, OBSERVATION])


@swath.extra_loss(window=AHEAD, stride=AHEAD, initial_weights=lambda model, rng: head.initial_weights(rng))
def forward_error(model, windows):
    xp = model.xp
    memory, actions = model(windows).features[:, 0], xp.astype(windows.actions, xp.float32)
    predicted = head(model.weights, xp.concat([memory, actions], axis=1))
    change = windows.next_observations[:, -1] - windows.observations[:, 0]
    return xp.mean((predicted - change) ** 2)


config = {
    "env": "CartPole-v1",
    "algorithm": swath.PPO(extra_losses=[forward_error]),
    "network": {"memory": "gru", "memory_size": MEMORY},
    "stop": {"steps": int(sys.argv[1]) if len(sys.argv) > 1 else 100_000},
}
run = swath.train(config)
print(f"{run.evaluation}; forward error {run.metrics['loss/forward_error']:.4f}")
