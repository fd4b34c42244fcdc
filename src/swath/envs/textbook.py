"""Tasks from Sutton and Barto's "Reinforcement Learning" (2nd edition). Importing this module registers them."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np

from swath.errors import InputError, whole_number

Cell = tuple[int, int]
"""Row and column, from the top left."""
ROWS, COLUMNS, GOAL = 6, 9, (0, 8)
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
"""Up, right, down and left, as in CliffWalking."""


class RandomWalk(gymnasium.Env[Any, Any]):
    """States 1 to `states` in a line between two ends, starting in the middle (examples 6.2 and 7.1).

    Action 0 steps left and 1 right, so a uniformly random policy makes the walk. The right end pays 1.
    """

    def __init__(self, states: int = 5, left_reward: float = 0.0) -> None:
        self.states, self.left_reward = whole_number(states, "states", 1), float(left_reward)
        self.observation_space = gymnasium.spaces.Discrete(self.states + 2)
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = (self.states + 1) // 2
        return self._place, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self._place += 1 if action else -1
        reward = self.left_reward if self._place == 0 else float(self._place > self.states)
        return self._place, reward, not 0 < self._place <= self.states, False, {}


class Maze(gymnasium.Env[Any, Any]):
    """A 6 × 9 grid that pays 1 at its top right corner (examples 8.1 to 8.3). It observes `9 * row + column`.

    Once this env has taken `changes_after` steps, over all its episodes, `later_walls` replace `walls`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self,
        start: Cell,
        walls: Sequence[Cell],
        later_walls: Sequence[Cell] = (),
        changes_after: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.observation_space = gymnasium.spaces.Discrete(ROWS * COLUMNS)
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))
        self._layouts = [{(row, column) for row, column in each} for each in (walls, later_walls)]
        self._start = self._cell = (start[0], start[1])
        if not _is_inside(self._start):
            raise InputError(f"start must be a row and a column of the {ROWS} × {COLUMNS} grid, not {start}")
        self.changes_after = None if changes_after is None else whole_number(changes_after, "changes_after", 0)
        self.render_mode, self._steps = render_mode, 0

    @property
    def walls(self) -> set[Cell]:
        return self._layouts[self.changes_after is not None and self._steps >= self.changes_after]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = self._start
        return self._observe(), {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        down, right = MOVES[action]
        wanted = self._cell[0] + down, self._cell[1] + right
        if _is_inside(wanted) and wanted not in self.walls:
            self._cell = wanted
        self._steps += 1
        return self._observe(), float(self._cell == GOAL), self._cell == GOAL, False, {}

    def render(self) -> Any:
        picture = np.full((ROWS, COLUMNS, 3), 255, np.uint8)
        for cells, colour in ((self.walls, 90), ([GOAL], (0, 158, 115)), ([self._cell], (0, 114, 178))):
            for cell in filter(_is_inside, cells):
                picture[cell] = colour
        return picture.repeat(32, axis=0).repeat(32, axis=1)

    def get_state(self) -> tuple[Cell, int]:
        return self._cell, self._steps

    def set_state(self, state: tuple[Cell, int]) -> None:
        self._cell, self._steps = state

    def _observe(self) -> int:
        return self._cell[0] * COLUMNS + self._cell[1]


def _is_inside(cell: Cell) -> bool:
    return 0 <= cell[0] < ROWS and 0 <= cell[1] < COLUMNS


def _barrier(first: int, last: int) -> list[Cell]:
    return [(3, column) for column in range(first, last + 1)]


_MAZES: dict[str, dict[str, Any]] = {
    "Dyna": {"start": (2, 0), "walls": [(1, 2), (2, 2), (3, 2), (4, 5), (0, 7), (1, 7), (2, 7)]},
    "Blocking": {"start": (5, 3), "walls": _barrier(0, 7), "later_walls": _barrier(1, 8), "changes_after": 1000},
    "Shortcut": {"start": (5, 3), "walls": _barrier(1, 8), "later_walls": _barrier(1, 7), "changes_after": 3000},
}
gymnasium.register("swath/RandomWalk-v0", "swath.envs.textbook:RandomWalk")
for _name, _kwargs in _MAZES.items():
    gymnasium.register(f"swath/{_name}Maze-v0", "swath.envs.textbook:Maze", kwargs=_kwargs)
