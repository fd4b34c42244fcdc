"""How much of a run's calibration applies beside the parts that a user wrote."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from swath import nested
from swath.connectors.actions import RescaleActions
from swath.connectors.observations import Normalize, ScaleImages
from swath.connectors.protocol import is_own, place_of
from swath.envs.calibration import Calibration
from swath.envs.group import Spaces
from swath.episodes import spaces
from swath.nested import Array

HUGE = 1e5
"""Without `normalize` a network sees numbers as they are, unless they are so large that it could not use them."""


def applicable(env: Spaces, parts: Sequence[Any], has_own_network: bool) -> Calibration:
    """A user's part gets the numbers that it was written for."""
    whole, to_model = env.calibration, [part for part in parts if place_of(part) == "env_to_model"]
    if whole.is_settled:
        return whole
    unshifted = list(takewhile(lambda part: not isinstance(part, Normalize), to_model))
    origins = whole.origins
    if any(map(is_own, unshifted)) or (unshifted == to_model and has_own_network):
        origins = {}
    elif unshifted == to_model:
        origins = {name: x * (np.abs(x) >= HUGE) for name, x in origins.items() if np.abs(x).max() >= HUGE}
    return replace(
        whole,
        action_ranges={} if _expect_unit_actions(env, parts) else whole.action_ranges,
        origins=origins,
        codes=() if any(isinstance(part, ScaleImages) for part in parts) else whole.codes,
        backgrounds=whole.backgrounds if unshifted != to_model and not any(map(is_own, to_model)) else {},
        joins_frames=whole.joins_frames and not has_own_network,
        is_settled=True,
    )


def _expect_unit_actions(env: Spaces, parts: Sequence[Any]) -> bool:
    """Whether connectors already take actions near zero to the env's range, better than they keep them in it."""
    to_env, ranges = [part for part in parts if place_of(part) == "model_to_env"], env.calibration.action_ranges
    if not ranges or not any(map(is_own, to_env)) or any(isinstance(part, RescaleActions) for part in to_env):
        return any(isinstance(part, RescaleActions) for part in to_env)
    fields, unit = spaces.fields(env.action, "action"), np.array([[-0.5], [0], [0.5]], np.float32)

    def error(stretched: bool) -> float:
        def trial(name: str, space: Any) -> Array:
            if name not in ranges:
                return spaces.zeros(space, 3) + getattr(space, "start", False)
            middle, radius = ranges[name]
            return (middle + radius * unit if stretched else 0 * middle + unit).reshape(3, *space.shape)

        actions = nested.map_named(trial, fields, "action")
        for part in copy.deepcopy(to_env):
            actions = part(actions)
        found = dict(nested.named_leaves(actions, "action"))
        return float(sum(np.abs((found[k].reshape(3, -1) - m) / r - unit).sum() for k, (m, r) in ranges.items()))

    return error(stretched=False) < error(stretched=True)
