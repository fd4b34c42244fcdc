"""A new algorithm from public parts: advantage actor-critic. Usage: python examples/a2c.py [STEPS]

It gets every backend, both frameworks, memory, masks, schedules, checkpoints and exact resume.
"""

import sys

import swath


class A2C(swath.Algorithm):
    learning_rate: swath.Scheduled = 2e-3
    entropy_weight: swath.Scheduled = 0.0
    gamma: float = 0.99

    def start(self, setup):
        return setup.trainer(setup.learner(setup.model(), loss, max_grad_norm=0.5), self.update)

    def update(self, learner, batch, settings):
        data = learner.load(batch)
        values = learner.predict(state_values, data)
        returns = swath.discounted_returns(data.batch.chunks, data.batch.columns["rewards"], self.gamma, values)
        return learner.fit(data, settings, columns={"returns": returns, "advantages": returns - values})


def loss(model, steps, settings):
    prediction = model(steps)
    policy_loss = -steps.mean(steps["advantages"] * prediction.log_prob(steps.actions))
    value_loss = steps.mean((prediction.values - steps["returns"]) ** 2)
    entropy = steps.mean(prediction.entropy())
    return policy_loss + 0.5 * value_loss - settings["entropy_weight"] * entropy, {"entropy": entropy}


def state_values(model, steps):
    return model(steps).values


if __name__ == "__main__":
    config = {
        "env": "CartPole-v1",
        "algorithm": A2C(),
        "connectors": ["normalize", "normalize_rewards"],
        "sampling": {"fragment_length": 16},
        "stop": {"steps": float(sys.argv[1]) if len(sys.argv) > 1 else 100_000},
    }
    print(swath.train(config, progress=True).evaluation)
