"""Balance a pole without seeing velocities: `python examples/custom_connector.py [STEPS]`.

A connector estimates them from the last two observations. The same function runs in the workers, in the
learner and in the loaded policy.
"""

import sys

import gymnasium

import swath


@swath.connector(lookback=1)
def estimate_velocities(recent):
    positions = recent.observations[:, :, ::2]  # (batch, 2 steps, cart and pole)
    xp, before, now = swath.namespace(positions), positions[:, 0], positions[:, 1]
    change = xp.where(recent.mask[:, :1], now - before, 0.0)  # an episode's first step has none before it
    return xp.concat([now, change], axis=1)


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
run = swath.train({"env": "CartPole-v1", "connectors": [estimate_velocities, "normalize"], "stop": {"steps": steps}})

player = swath.load_policy(run.folder, connectors=[estimate_velocities]).player()
env = gymnasium.make("CartPole-v1")
(observation, _), length, over = env.reset(seed=0), 0, False
while not over:
    observation, _, terminated, truncated, _ = env.step(player.act(observation))
    length, over = length + 1, terminated or truncated
print(f"{run.evaluation}; the loaded policy balanced for {length} steps")
