"""Scripts that the commands' tests name."""

from functools import cache

import numpy as np

LINES = np.array([[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]])


def lean(observation):
    return int(observation[2] + observation[3] > 0)


def _board(observation):
    """1 for one's own marks, and -1 for the other's."""
    return tuple((observation["observation"].reshape(9, 2) @ [1, -1]).tolist())


def _moved(board, move):
    """As the other player sees it."""
    return tuple(-1 if place == move else -mark for place, mark in enumerate(board))


def _is_lost(board):
    return bool((np.array(board)[LINES] == -1).all(axis=1).any())


@cache
def _value(board):
    free = [place for place in range(9) if not board[place]]
    return -1 if _is_lost(board) else max((-_value(_moved(board, move)) for move in free), default=0)


def _best(observation, worth):
    moves = np.flatnonzero(observation["action_mask"])
    worths = np.array([worth(_board(observation), move) for move in moves])
    return np.random.choice(moves[worths == worths.max()])  # noqa: NPY002


def minimax(observation):
    return _best(observation, lambda board, move: -_value(_moved(board, move)))


def win_or_block(observation):
    def worth(board, move):
        return 2 * _is_lost(_moved(board, move)) + _is_lost(_moved(tuple(-mark for mark in board), move))

    return _best(observation, worth)
