"""Envs as people write them, each awkward in one way. Other processes import this too."""

import os
import random
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

ZERO = np.zeros(1, np.float32)


class Plain(gymnasium.Env):
    """Pays 1 a step for `length` steps, or for ever."""

    observation_space, action_space = Box(-1, 1, (1,), np.float32), Discrete(2)

    def __init__(self, length=4):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        reward, over = self.pay(action), self.t == self.length
        return self.observe(), reward, over, False, self.tell() if over else {}

    def observe(self):
        return ZERO.copy()

    def pay(self, action):
        return 1.0

    def tell(self):
        return {}


class Thermostat(Plain):
    """The best action lies three quarters of the way from `low` to `high`."""

    def __init__(self, low=16, high=30, dtype="float32", scale=1.0):
        super().__init__(length=1)
        self.action_space, self.low, self.high, self.scale = Box(low, high, (1,), np.dtype(dtype)), low, high, scale

    def pay(self, action):
        assert self.action_space.contains(action), action
        return -self.scale * abs((float(action[0]) - self.low) / (self.high - self.low) - 0.75)


class Sign(Plain):
    """Pays 1 for the action that the observation shows, in the way that `kind` says."""

    def __init__(self, kind):
        super().__init__(length=1)
        self.kind = kind
        self.observation_space = {
            "clock": Box(0, np.inf, (1,), np.float64),
            "codes": Box(0, 255, (7, 7, 3), np.uint8),
            "frames": Box(0, 255, (4, 8, 8, 3), np.uint8),
        }[kind]

    def observe(self):
        self.sign = int(self.np_random.integers(2))
        if self.kind == "clock":
            return np.array([1.7e9 + 30 * self.sign])
        seen = np.ones(self.observation_space.shape, np.uint8)
        seen[(0, 3, 3) if self.kind == "frames" else (3, 3)] = (1 + self.sign) * (100 if self.kind == "frames" else 1)
        return seen

    def pay(self, action):
        return float(action == self.sign)


class Dice(Plain):
    """Pays what a global generator draws."""

    def __init__(self, source="numpy", reseeds=None):
        super().__init__(length=2)
        self.source, self.reseeds = source, reseeds
        if reseeds == "when made":
            np.random.seed(0)  # noqa: NPY002

    def reset(self, *, seed=None, options=None):
        if self.reseeds == "in reset" and seed is not None:
            np.random.seed(seed)  # noqa: NPY002
        return super().reset(seed=seed)

    def pay(self, action):
        if self.source == "torch":
            import torch

            return torch.rand(()).item()
        return random.random() if self.source == "random" else np.random.normal()  # noqa: NPY002

    def get_state(self):
        return self.t

    def set_state(self, state):
        self.t = state


class Corridor(Plain):
    """Every place looks alike, and the way on changes at each, so that only a random policy gets through."""

    def __init__(self):
        super().__init__(length=200)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.t, self.place = self.t + 1, self.place + (action == self.place % 2)
        return ZERO, -1.0, self.place == 4, self.t == self.length, {}


class Lottery(Plain):
    """Every fourth episode is won, and only those end with an info."""

    def __init__(self):
        super().__init__(length=1)
        self.episodes = 0

    def tell(self):
        self.episodes += 1
        return {"is_success": 1.0, "won": True, "prize": 7, "a\x1b[2J": 1} if self.episodes % 4 == 0 else {}


class Exclusive(Plain):
    """Holds one of `seats` files in `folder` while it is open, as a simulator holds a licence."""

    def __init__(self, folder, seats=1):
        super().__init__(length=5)
        free = [path for seat in range(seats) if not (path := Path(folder, f"seat{seat}")).exists()]
        if not free:
            raise RuntimeError("no licence is free")
        self.seat = free[0]
        self.seat.touch()

    def pay(self, action):
        assert self.seat.exists()
        return float(self.np_random.normal() + action)

    def close(self):
        self.seat.unlink()


class Hanging(Plain):
    """Hangs in a step once `marker` exists, and says so in a file beside it."""

    def __init__(self, marker):
        super().__init__()
        self.marker = Path(marker)

    def pay(self, action):
        if self.marker.exists():
            self.marker.with_suffix(".hangs").touch()
            time.sleep(600)
        return 1.0


class Wide(Plain):
    observation_space = Box(0, 1, (5000,), np.float32)

    def observe(self):
        return np.zeros(5000, np.float32)


class Wandering(Plain):
    def __init__(self, to):
        super().__init__()
        os.chdir(to)


class Tidy(Plain):
    """Works in a temporary folder, and deletes it."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        os.chdir(self.folder.name)

    def close(self):
        self.folder.cleanup()


class Goal(Plain):
    """Pays 1 a step if it was given just what `KEPT` holds."""

    def __init__(self, **given):
        super().__init__(length=1)
        self.is_same = repr(given) == repr(KEPT)

    def pay(self, action):
        return float(self.is_same)


KEPT = {
    "goal": (4, 0),
    "walls": {(1, 1): frozenset({2})},
    "gains": np.array([[1, 2]], np.int8),
    "scale": np.float32(0.5),
    "map": Path("maps/a.txt"),
    "cells": [(0, 1), b"\x00"],
}
