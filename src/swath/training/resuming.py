"""What ties a checkpoint to the run that made it: its settings, and its format."""

import math
import re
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

_FREE = (
    *("stop.", "evaluation.", "checkpoint.", "logging.", "preset", "sampling.backend", "sampling.ray."),
    *("sampling.timeout", "sampling.max_restarts", "sampling.keep_", "framework", "device", "learners"),
)
"""These leave training as it is, or are compared as the run comes to use them."""
_USERS_OWN = re.compile(r"kwargs\.|environment_parameters\.|:")
"""Keys that the user has named. Any other that a stored config lacks is a setting newer than the run."""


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


def changes(plain: dict[str, Any], state: dict[str, Any], files: RunFolder) -> list[str]:
    """The settings that differ from the checkpoint's, in words. Those that give it its meaning must not."""
    stored = None if state["config"] is None else parse_value(state["config"])
    kept = state["identity"] if stored is None else identity(stored)
    kept["dataset"] = fixed_path(kept["dataset"])
    for key, after in references.describe(identity(plain)).items():
        if (before := references.describe(kept.get(key, after))) != after and are_known(before, after):
            raise InputError(f"cannot resume {files} with {key} {after}: the run has {before}")
    return [
        f"{key} was {old:.80}, and is {new:.80}"
        for key, old, new in ([] if stored is None else differences(stored, plain))
        if not key.startswith(_FREE) and not key.endswith("init_from") and are_known(old, new)
    ]


def differences(stored: Mapping[str, Any], given: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Each dotted key whose value or type has changed, with both values as text."""
    old, new = dict(as_texts(stored)), dict(as_texts(given))
    keys = (key for key in old | new if key in old or key.rpartition(".")[0] in old or _USERS_OWN.search(key))
    return [(key, old.get(key, "not set"), new.get(key, "not set")) for key in keys if old.get(key) != new.get(key)]


def as_texts(plain: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each dotted key, and its value as a file has it."""
    for key, value in plain.items():
        if isinstance(value, Mapping) and (value or _USERS_OWN.search(prefix) is None):
            yield from as_texts(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", re.sub(r"\n *", " ", write_document(value).strip())


def are_known(*values: Any) -> bool:
    return references.PYTHON_ONLY not in str(values)
