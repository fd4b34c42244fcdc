"""Connectors by name."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import gymnasium

from swath.connectors.actions import ClipActions, RescaleActions
from swath.connectors.infos import InfoToColumn
from swath.connectors.observations import History, Normalize, ScaleImages, flatten
from swath.connectors.protocol import check_connector, is_for_learner, is_own
from swath.connectors.rewards import ClipRewards, NormalizeRewards, ScaleRewards
from swath.files import references

BUILT_IN: dict[str, Any] = {
    "flatten": flatten,
    "normalize": Normalize,
    "history": History,
    "scale_images": ScaleImages,
    "clip_actions": ClipActions,
    "rescale_actions": RescaleActions,
    "scale_rewards": ScaleRewards,
    "clip_rewards": ClipRewards,
    "normalize_rewards": NormalizeRewards,
    "info_column": InfoToColumn,
}


def make_connector(reference: Any) -> Any:
    """From a name, `{name: arguments}`, `module:name`, a function or an object.

    A user's learner connector is the very object, which a hook may steer. Any other is part of a policy, and a copy.
    """
    check_connector(part := references.build(reference, "connector", BUILT_IN))
    return part if is_own(part) and is_for_learner(part) else copy.deepcopy(part)


def make_connectors(
    listed: Sequence[Any], observation_space: gymnasium.Space[Any], action_space: gymnasium.Space[Any]
) -> list[Any]:
    parts = [make_connector(reference) for reference in listed]
    for part in parts:
        if hasattr(part, "setup"):
            part.setup(observation_space, action_space)
    return parts


def describe_connector(reference: Any) -> Any:
    """A reference as plain data, with a built-in connector under its short name."""
    name, arguments = references.split(references.describe_part(reference))
    short = {references.describe(part): key for key, part in BUILT_IN.items()}.get(name, name)
    return {short: arguments} if arguments else short


def is_built_in(reference: Any) -> bool:
    return references.split(describe_connector(reference))[0] in BUILT_IN


def reward_normalizer(listed: Sequence[Any], wanted: bool | None, gamma: float, clips: bool) -> list[Any]:
    """`normalize_rewards` if it is `wanted`; by default, unless it would undo or repeat a listed connector."""
    if wanted is None:
        wanted = not any(isinstance(make_connector(each), ScaleRewards | NormalizeRewards) for each in listed)
    return [NormalizeRewards(gamma) if clips else NormalizeRewards(gamma, math.inf)] if wanted else []
