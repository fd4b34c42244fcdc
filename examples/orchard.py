"""An env of one's own that shows only RGB frames: pick apples on a lawn, and keep away from the wasp."""

import gymnasium
import numpy as np

CELLS, PIXELS = 6, 8
MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])
LAWN, PICKER, APPLE, WASP = (70, 140, 60), (60, 90, 230), (220, 40, 40), (250, 220, 30)
DISC = np.hypot(*np.mgrid[:PIXELS, :PIXELS] - 3.5) < 3.8


class Orchard(gymnasium.Env):
    """An apple pays 1, and another appears. The wasp moves at random, and meeting it costs 1."""

    observation_space = gymnasium.spaces.Box(0, 255, (CELLS * PIXELS, CELLS * PIXELS, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, (self.picker, self.apple, self.wasp) = 0, self.np_random.choice(CELLS**2, 3, replace=False)
        return self.render(), {}

    def step(self, action):
        self.t, self.picker = self.t + 1, _moved(self.picker, action)
        reward = float(self.picker == self.apple) - float(self.picker == self.wasp)
        if self.picker == self.apple:
            self.apple = (self.apple + self.np_random.integers(1, CELLS**2)) % CELLS**2
        self.wasp = _moved(self.wasp, self.np_random.integers(4))
        return self.render(), reward, False, self.t == 50, {}

    def render(self):
        frame = np.full(self.observation_space.shape, LAWN, np.uint8)
        for place, colour in ((self.wasp, WASP), (self.apple, APPLE), (self.picker, PICKER)):
            row, column = divmod(place, CELLS)
            frame[row * PIXELS :, column * PIXELS :][:PIXELS, :PIXELS][DISC] = colour
        return frame


def _moved(place, action):
    row, column = (divmod(place, CELLS) + MOVES[action]).clip(0, CELLS - 1)
    return row * CELLS + column


def rule(env):
    """Towards the apple and not into the wasp, from the env's own state."""
    places = np.array([_moved(env.picker, action) for action in range(4)])
    distances = abs(np.transpose(np.divmod(places, CELLS)) - divmod(env.apple, CELLS)).sum(axis=1)
    return np.argmin(distances + 9 * (places == env.wasp))
