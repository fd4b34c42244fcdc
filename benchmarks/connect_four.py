"""The player that self-play on Connect Four is measured against."""

import numpy as np

ROWS, COLUMNS = 6, 7
LINES = np.array(
    [
        [(row + step * down) * COLUMNS + column + step * right for step in range(4)]
        for row in range(ROWS)
        for column in range(COLUMNS)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + 3 * down < ROWS and 0 <= column + 3 * right < COLUMNS
    ]
)


def win_or_block(observation, rng):
    """It wins if it can, else blocks a win, and else plays at random. The top row and its own discs come first."""
    board, legal = observation["observation"], np.flatnonzero(observation["action_mask"])
    landings = (ROWS - 1 - board.sum(axis=(0, 2))[legal]) * COLUMNS + legal
    for side in (0, 1):
        threats = LINES[board[..., side].ravel()[LINES].sum(axis=1) == 3]
        if len(urgent := legal[np.isin(landings, threats)]):
            return rng.choice(urgent)
    return rng.choice(legal)
