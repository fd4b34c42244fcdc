"""What ties a checkpoint to the run that made it: its settings, and its format."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from swath.envs.batched.atari import is_atari
from swath.envs.names import find_env
from swath.errors import InputError
from swath.files import references
from swath.files.documents import parse_value, write_document
from swath.training.config import Config, fixed_path, identity
from swath.training.folder import RunFolder
from swath.training.resolving import flat_settings

_FREE = (
    *("stop.", "evaluation.", "checkpoint.", "logging.", "preset", "sampling.backend", "sampling.ray."),
    *("sampling.timeout", "sampling.max_restarts", "sampling.keep_", "framework", "device", "learners"),
)
"""These leave training as it is, or are compared as the run comes to use them."""


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint in the present format."""
    if "policies" in state:
        return state
    best = state["hooks"].get("SaveCheckpoints")
    return state | {
        "policies": {name: {} for name in state["roles"]},  # with no calibration, as format 1 had none
        "config": None,
        "given_hooks": [],
        "published": {},
        "roles": {
            name: role | {"longest": max((length for _, length, _ in role["recent"]), default=0)}
            for name, role in state["roles"].items()
        },
        "hooks": state["hooks"] | {"SaveBestPolicy": best or (-math.inf, 0, None)},
    }


def old_defaults(config: Mapping[str, Any], policy: Mapping[str, Any], to_train: bool = False) -> dict[str, Any]:
    """Overrides that give a run of format 1 the env that it had. ALE's vector class went by its own defaults then."""
    env = config.get("env")
    if "config" in policy or not isinstance(env, dict) or not env.get("vector") or not _are_known(env["id"]):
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


def changes(plain: dict[str, Any], state: dict[str, Any], files: RunFolder) -> list[str]:
    """The settings that differ from the checkpoint's, in words. Those that give it its meaning must not."""
    stored = None if state["config"] is None else parse_value(state["config"])
    kept = state["identity"] if stored is None else identity(stored)
    kept["dataset"] = fixed_path(kept["dataset"])
    for key, after in references.describe(identity(plain)).items():
        if (before := references.describe(kept.get(key, after))) != after and _are_known(before, after):
            raise InputError(f"cannot resume {files} with {key} {after}: the run has {before}")
    return [] if stored is None else list(_differences(flat_settings(stored), flat_settings(plain)))


def _differences(stored: Mapping[str, Any], given: Mapping[str, Any]) -> Iterator[str]:
    for key in dict.fromkeys((*stored, *given)):
        if not key.startswith(_FREE) and not key.endswith("init_from") and (key in stored or ".kwargs." in key):
            before, after = (_text(each.get(key)) for each in (stored, given))
            if before != after and _are_known(before, after):
                yield f"{key} was {before:.80}, and is {after:.80}"


def _text(value: Any) -> str:
    return " ".join(write_document(value).split())


def _are_known(*values: Any) -> bool:
    return references.PYTHON_ONLY not in str(values)
