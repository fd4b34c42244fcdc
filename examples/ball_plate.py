"""Your own env with parameters: a ball on a tilting plate, trained with an ML-Agents sampler file.

python examples/ball_plate.py [--steps N] [--out DIR]
"""

import argparse
from pathlib import Path

import gymnasium
import numpy as np

import swath


class BallPlate(gymnasium.Env):
    """Keep a rolling ball on a plate one metre across. Each step pays up to 1, most at the centre.

    The agent sees the ball's place and velocity and the plate's tilt, each along two axes, and turns the plate.
    """

    STEP_SECONDS, STEPS = 0.05, 100
    parameter_names = ("mass", "gravity", "scale")
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self):
        self.mass, self.gravity, self.scale = 1.0, 9.81, 1.0

    def set_parameters(self, values):
        """Swath calls this just before each reset."""
        for name, value in values.items():
            setattr(self, name, value)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.velocity = self.np_random.uniform(-0.2, 0.2, (2, 2))
        self.tilt, self.t = np.zeros(2), 0
        return self.observe(), {}

    def step(self, action):
        self.tilt = np.clip(self.tilt + self.STEP_SECONDS * action, -0.3, 0.3)
        sag = 0.003 * self.mass * self.gravity * self.place  # the plate gives way under a heavy ball
        drag = min(0.1 * self.scale**2 / self.mass, 1 / self.STEP_SECONDS)  # air slows a large, light one
        acceleration = 5 / 7 * self.gravity * np.sin(self.tilt + sag) - drag * self.velocity
        self.velocity = self.velocity + self.STEP_SECONDS * acceleration
        self.place = self.place + self.STEP_SECONDS * self.velocity
        self.t += 1
        distance = float(np.abs(self.place).max())
        return self.observe(), max(1 - distance, 0.0), distance > 0.5, self.t >= self.STEPS, {}

    def observe(self):
        return np.concatenate([self.place, self.velocity, self.tilt], dtype=np.float32)


def main(steps, out):
    config = {
        "env": BallPlate,
        "environment_parameters": Path(__file__).with_suffix(".yaml"),
        "algorithm": {"learning_rate": 1e-3, "gamma": 0.97},
        "sampling": {"envs_per_worker": 8},
        "stop": {"steps": steps},
    }
    run = swath.train(config, out=out)
    print(f"With drawn values: {run.evaluation}")

    grid = swath.evaluate_grid(run.folder, {"mass": [0.1, 1, 6, 20], "gravity": [2, 9.81, 40]}, 5, env=BallPlate)
    for cell in grid.cells:
        print(f"{cell.parameters}: {cell.return_mean:.1f}{'' if cell.trained else ' (held out)'}")
    swath.save_heat_map(grid, run.folder / "heat_map.png")
    print(f"Heat map: {run.folder / 'heat_map.png'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=60_000)
    parser.add_argument("--out", help="the run folder; a new one in runs/ by default")
    main(**vars(parser.parse_args()))
