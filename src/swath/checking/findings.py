"""What random play shows to be wrong with an env."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from swath import nested
from swath.episodes import rows, spaces
from swath.episodes.batch import EpisodeBatch
from swath.nested import Array

FEW = 16
"""In a larger observation, as in a picture or a robot's contacts, some numbers are often constant."""
LONG = 2000
"""Fewer steps do not show that something never happens."""


@dataclass(frozen=True)
class Finding:
    """Something that is wrong with an env, and its cure."""

    code: str
    message: str


@dataclass(frozen=True)
class Seen:
    """The least and the greatest value of each number in one field of the observations."""

    name: str
    space: Any
    low: Array
    high: Array

    def entry(self, index: int) -> str:
        place = ", ".join(map(str, np.unravel_index(index, self.space.shape)))
        return f"{self.name}[{place}]" if self.low.size > 1 else self.name


def ranges_seen(batches: Sequence[EpisodeBatch]) -> list[Seen]:
    """An episode's last observation is left out if it terminated, since that may be why, and nothing acts on it."""
    parts = [
        nested.take(x.columns["observations"], rows.ranges(x.chunks.first_rows, x.chunks.length + ~x.chunks.terminated))
        for x in batches
    ]
    assert batches[0].observation_space is not None
    fields = nested.named_leaves(spaces.fields(batches[0].observation_space, "observation"), "observation")
    return [
        Seen(name, space, *(pick([pick(x, axis=0) for x in columns], axis=0).ravel() for pick in (np.min, np.max)))
        for (name, space), *columns in zip(fields, *map(nested.leaves, parts), strict=True)
    ]


def outside_space(batches: Sequence[EpisodeBatch]) -> Iterator[Finding]:
    for seen in (each for each in ranges_seen(batches) if isinstance(each.space, Box)):
        low, high = (bound.ravel().astype(float) for bound in (seen.space.low, seen.space.high))
        is_low, is_high = seen.low < low - 1e-6 * abs(low), seen.high > high + 1e-6 * abs(high)
        if len(outside := np.flatnonzero(is_low | is_high)):
            at = int(outside[0])
            more = f", as did {len(outside) - 1} more of its numbers" * (len(outside) > 1)
            yield Finding(
                "observation_outside_space",
                f"{seen.entry(at)} went to {(seen.low if is_low[at] else seen.high)[at]:.6g}, outside its space of "
                f"{low[at]:.6g} to {high[at]:.6g}{more}. Widen the space, or mend or clip the observation.",
            )


def constant_observations(batches: Sequence[EpisodeBatch]) -> Iterator[Finding]:
    fields, steps = [x for x in ranges_seen(batches) if spaces.MASK_KEY not in x.name], _steps(batches)
    episodes = sum(len(batch.chunks) for batch in batches)
    if all(map(_stands_still, batches)):
        if any(batch.chunks.length.max() > 1 for batch in batches):  # a bandit has nothing to show
            cure = "Return the env's new state from step, so that the policy has something to act on."
            yield Finding("constant_observation", f"None of {steps:,} steps changed the observation. {cure}")
    elif sum(each.low.size for each in fields) <= FEW and steps >= LONG and episodes >= 10:
        names = [each.entry(at) for each in fields for at in np.flatnonzero(each.low == each.high).tolist()]
        if names:
            cure = "If it should vary, update it in step, or draw it anew in reset; if not, leave it out."
            yield Finding("constant_observation", f"{', '.join(names)} never changed in {steps:,} steps. {cure}")


def constant_rewards(batches: Sequence[EpisodeBatch]) -> Iterator[Finding]:
    """The same reward at every step still says something, if episodes terminate sooner or later."""
    rewards = np.concatenate([batch.steps().rewards for batch in batches])
    lengths = {length for batch in batches for length in batch.chunks.length[batch.chunks.done].tolist()}
    returns = np.concatenate([batch.returns()[batch.chunks.done] for batch in batches])
    if rewards.min() == rewards.max() and not (rewards[0] and len(lengths) > 1):
        seen = f"The reward was {rewards[0]:g} in all {len(rewards):,} steps"
    elif len(returns) >= 10 and len(lengths) == 1 and returns.min() == returns.max():
        seen = f"The return was {returns[0]:g} in all {len(returns):,} episodes"
    else:
        return
    yield Finding(
        "constant_reward",
        f"{seen}, so no action is better than another. If the goal is too far for random play, reward the steps "
        "towards it, or start some episodes near it.",
    )


def endless_episodes(batches: Sequence[EpisodeBatch]) -> Iterator[Finding]:
    longest = max(int(batch.chunks.length.max()) for batch in batches)
    if longest >= LONG and not any(batch.chunks.done.any() for batch in batches):
        yield Finding(
            "episodes_never_end",
            f"No episode ended in {longest:,} steps, so training has no returns to show and never starts afresh. "
            "Unless they end later, return truncated at a time limit, or set sampling.max_episode_length.",
        )


def time_limit_as_termination(batch: EpisodeBatch) -> Iterator[Finding]:
    """All episodes that reach some length terminate there, too many to be chance, and nothing shows the time."""
    lengths = batch.chunks.length[batch.chunks.done]
    if not len(lengths) or (limit := int(lengths.max())) < 5:
        return
    is_longest = batch.chunks.done & (batch.chunks.length == limit)
    count, before = int(is_longest.sum()), int(np.sum((lengths >= limit - 2) & (lengths < limit)))
    chance = (before + 0.1) / (before + count)  # of ending at a step so late, by the two steps before
    if (
        count > 1
        and batch.chunks.terminated[is_longest].all()
        and chance**count < 0.003
        and not (_has_clock(batch, limit) or _shows_time(batch))
    ):
        yield Finding(
            "time_limit_as_termination",
            f"All {count:,} episodes that reached step {limit:,} terminated there, which the policy cannot foresee. "
            "Report a time limit as truncated; or if the task truly ends then, put the time left in the observation.",
        )


def _has_clock(batch: EpisodeBatch, limit: int) -> bool:
    """Whether some numbers go the same way in all episodes, and tell the last step from all others."""
    at = batch.chunks.first_rows[batch.chunks.length == limit][:50, None] + np.arange(limit)
    courses = [leaf[at].reshape(*at.shape, -1) for leaf in nested.leaves(batch.columns["observations"])]
    clock = np.hstack([each[0][:, (each == each[0]).all(axis=(0, 1))].astype(float) for each in courses])
    return not (clock[:-1] == clock[-1]).all(axis=1).any()


def _stands_still(batch: EpisodeBatch) -> bool:
    at = batch.chunks.step_rows
    return all(np.array_equal(leaf[at], leaf[at + 1]) for leaf in nested.leaves(batch.columns["observations"]))


def _shows_time(batch: EpisodeBatch) -> bool:
    """Whether the time is a linear function of the observation. That of a large one is not looked for."""
    at = batch.chunks.step_rows[:: math.ceil(batch.num_steps / 5000) | 1]
    leaves = [leaf[at].reshape(len(at), -1) for leaf in nested.leaves(batch.columns["observations"])]
    if not (small := [leaf for leaf in leaves if leaf.shape[1] <= min(len(at) / 10, 500)]):
        return False
    x, times = np.hstack(small).astype(float), batch.table["t"][at].astype(float)
    x, times = (x - x.mean(axis=0)) / np.where(x.std(axis=0) > 0, x.std(axis=0), 1), times - times.mean()
    return bool(np.std(times - x @ np.linalg.lstsq(x, times, rcond=None)[0]) < 0.01 * times.std())


def _steps(batches: Sequence[EpisodeBatch]) -> int:
    return sum(batch.num_steps for batch in batches)
