"""Runs of format 1, as the present source reads them."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from swath.config.schema import Config
from swath.envs.batched.atari import is_atari
from swath.envs.names import find_env
from swath.files.documents import parse_value
from swath.runs.changes import are_known

_HOOKS = {
    "SaveBestPolicy": "best_policy",
    "SaveCheckpoints": "checkpoints",
    "FollowCurriculum": "curriculum",
    "WriteMetrics": "metrics",
    "LogInfos": "infos",
    "SelfPlay": "self_play",
    "Combined": "stop_conditions",
}
"""Format 1 kept the state of a built-in hook under its class's name."""


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint in the present format."""
    if "policies" in state:
        return state
    hooks = state["hooks"] | {"SaveBestPolicy": state["hooks"].get("SaveCheckpoints") or (-math.inf, 0, None)}
    hooks["WriteMetrics"] = hooks["WriteMetrics"], ""
    return state | {
        "policies": {name: {} for name in state["roles"]},  # with no calibration, as format 1 had none
        "config": None,
        "given_hooks": [],
        "published": {},
        "roles": {
            name: trainee | {"longest": max((length for _, length, _ in trainee["recent"]), default=0)}
            for name, trainee in state["roles"].items()
        },
        "hooks": {re.sub(r"^\w+", lambda x: _HOOKS.get(x[0], x[0]), name): each for name, each in hooks.items()},
    }


def trained_with(config: Mapping[str, Any], policy: Mapping[str, Any]) -> Mapping[str, Any]:
    """The config that a policy file was made with. In format 1 there is only the folder's."""
    return parse_value(policy["config"]) if "config" in policy else config


def old_defaults(config: Mapping[str, Any], policy: Mapping[str, Any], to_train: bool = False) -> dict[str, Any]:
    """Overrides that give a run of format 1 the env that it had. ALE's vector class went by its own defaults then."""
    env = config.get("env")
    if "config" in policy or not isinstance(env, dict) or not env.get("vector") or not are_known(env["id"]):
        return {}
    former = {"stack_num": 4, "reward_clipping": to_train} if is_atari(find_env(env["id"])) else {}
    return {f"env.kwargs.{key}": value for key, value in former.items() if key not in env.get("kwargs", ())}


def with_old_interval(config: Config) -> Config:
    """Format 1 counted a resampling interval over all envs together."""
    plan = config.environment_parameters
    return (
        config.model_copy(update={"environment_parameters": replace(plan, sum_over_envs=True)})
        if plan.interval
        else config
    )
