"""Add a loss over ten consecutive steps to PPO: `python examples/window_loss.py [STEPS]`."""

import sys

import swath


@swath.extra_loss(window=10, weight=0.1)
def steadiness(model, windows):
    torques = model(windows).mode  # (windows, 10, 1), each window from one episode
    return model.xp.mean(model.xp.var(torques, axis=1))


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000
run = swath.train({"env": "Pendulum-v1", "algorithm": swath.PPO(extra_losses=[steadiness]), "stop": {"steps": steps}})
print(f"{run.evaluation}; variance of the torque within ten steps {run.metrics['loss/steadiness']:.3f}")
