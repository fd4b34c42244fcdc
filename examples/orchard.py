"""An env of one's own that shows only RGB frames: catch the apples that fall, and not the stones."""

import gymnasium
import numpy as np

CELLS, PIXELS, DROPS = 6, 8, 10
SKY, BASKET, APPLE, STONE = (150, 200, 240), (130, 80, 30), (220, 40, 40), (110, 110, 110)
DISC = np.hypot(*np.mgrid[:PIXELS, :PIXELS] - 3.5) < 3.8


class Orchard(gymnasium.Env):
    """An apple and a stone fall together, ten times. The apple pays 1 and the stone costs 1, so the best is 10."""

    observation_space = gymnasium.spaces.Box(0, 255, (CELLS * PIXELS, CELLS * PIXELS, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)  # left, stay, right

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._basket, self._drops = self.np_random.integers(CELLS), 0
        self._drop()
        return self.render(), {}

    def step(self, action):
        self._basket, self._row, reward = np.clip(self._basket + action - 1, 0, CELLS - 1), self._row + 1, 0.0
        if self._row == CELLS - 1:
            reward = float(self._basket == self._apple) - float(self._basket == self._stone)
            self._drop()
        return self.render(), reward, False, self._drops > DROPS, {}

    def render(self):
        frame = np.full(self.observation_space.shape, SKY, np.uint8)
        things = (self._row, self._apple, APPLE), (self._row, self._stone, STONE), (CELLS - 1, self._basket, BASKET)
        for row, column, colour in things:
            frame[row * PIXELS :, column * PIXELS :][:PIXELS, :PIXELS][DISC] = colour
        return frame

    def _drop(self):
        self._apple, self._stone = self.np_random.choice(CELLS, 2, replace=False)
        self._row, self._drops = 0, self._drops + 1
