"""Episodes as plain lists, cut at random: the slow model that packed rows are compared with.

Everything about a step follows from its code, `100 * episode + t`, which is never zero.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from swath import Episode, EpisodeBatch


class Piece(NamedTuple):
    """Steps `start` to `stop` of an episode. `ending` is None at a cut."""

    episode: int
    start: int
    stop: int
    lookback: int = 0
    ending: str | None = None

    @property
    def codes(self):
        return [100 * self.episode + t for t in range(self.start, self.stop)]


def observation(code):
    return {"code": np.int64(code), "parts": (np.full(2, code / 2, np.float32), np.uint8(code % 7))}


def info(code):
    mixed = {"mixed": [code, code / 4, None, "text", np.arange(code % 3), {"deep": [code]}][code % 6]}
    return mixed | ({"even": code} if code % 2 == 0 else {}) | ({"vector": np.full(2, code)} if code % 3 else {})


def reward(code):
    return code % 5 - 1.5


def as_episode(piece):
    codes = range(100 * piece.episode + piece.start - piece.lookback, 100 * piece.episode + piece.stop + 1)
    return Episode(
        f"episode {piece.episode}",
        observations=[observation(code) for code in codes],
        infos=[info(code) for code in codes],
        actions=[-code for code in codes[:-1]],
        rewards=[reward(code) for code in codes[:-1]],
        extra_model_outputs={"extra": [{"twice": np.array([code, code])} for code in codes[:-1]]},
        terminated=piece.ending in ("terminated", "both"),
        truncated=piece.ending in ("truncated", "both"),
        t_started=piece.start,
        len_lookback_buffer=piece.lookback,
    )


def as_batch(pieces):
    return EpisodeBatch.from_episodes([as_episode(piece) for piece in pieces])


@st.composite
def cut_episodes(draw, lookback=None):
    """All the pieces of a few episodes, in order."""
    lookback, pieces = draw(st.integers(0, 4)) if lookback is None else lookback, []
    for episode in range(1, draw(st.integers(1, 3)) + 1):
        length, ending = draw(st.integers(1, 12)), draw(st.sampled_from([None, "terminated", "truncated", "both"]))
        cuts = sorted(draw(st.sets(st.integers(0, length), max_size=3)) | {0, length})
        for start, stop in pairwise(cuts):
            pieces.append(Piece(episode, start, stop, min(start, lookback), ending if stop == length else None))
    return pieces


@st.composite
def scattered_pieces(draw):
    """Some of the pieces of a few episodes, in any order."""
    pieces = draw(st.permutations(draw(cut_episodes())))
    return pieces[draw(st.integers(0, min(2, len(pieces) - 1))) :]


def join(pieces):
    """Each run of pieces that meet as one piece, in the place of its earliest."""
    starts, stops = {(p.episode, p.start): p for p in pieces}, {(p.episode, p.stop) for p in pieces}
    runs = []
    for run in pieces:
        if (run.episode, run.start) not in stops:
            while following := starts.get((run.episode, run.stop)):
                run = run._replace(stop=following.stop, ending=following.ending)
            runs.append(run)
    return runs


def windows(pieces, size, stride, pad):
    """The codes of each window, with zeros as padding."""
    found = []
    for run in join(pieces):
        for start in range(run.start - run.lookback, run.stop):
            fits = start + size <= run.stop or (pad and run.ending)
            if start % stride == 0 and start + size > run.start and fits:
                found.append([100 * run.episode + t if t < run.stop else 0 for t in range(start, start + size)])
    return found


def assert_holds(batch, pieces):
    """The batch is these pieces, to the last info."""
    assert batch.num_steps == sum(len(piece.codes) for piece in pieces)
    for found, piece in zip(batch.episodes(), pieces, strict=True):
        np.testing.assert_equal(found.get_state(), as_episode(piece).to_numpy().get_state())
