"""`SavedRun`: what it takes to play a run's policies again."""

import inspect
import logging
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from swath.config.plain import changed
from swath.config.resolving import resolve_config
from swath.config.schema import Config, EvaluationConfig
from swath.envs.group import DEFAULT
from swath.errors import InputError, suggest
from swath.files.documents import Document, parse_value
from swath.policies.saving import build_policy, read_saved
from swath.policies.scripts import ScriptedPolicy, ScriptPerEpisode
from swath.runs import building, changes, migrating, multi_agent
from swath.runs.folder import RunFolder

log = logging.getLogger("swath")
# The rest of a config is for learning, and may name code that playing has no need to import.
_KEYS = ("env", "seed", "sampling", "environment_parameters", "evaluation", "logging", "policy_for", "self_play")
_TASK = ("env.", "environment_parameters.", "sampling.max_episode_length")
_POLICY_KEYS = ("agents", "frozen", "script")
_PARTS = ("env", "network", "connectors", "algorithm")


@dataclass(frozen=True)
class SavedRun:
    """Like the run's config, it may import the code that it names."""

    config: Config
    policies: dict[str, Any]
    lessons: tuple[int, ...] | None = None
    steps: int | None = None
    published: Mapping[str, Any] = field(default_factory=dict)
    """As `NotePublished` has it."""

    @staticmethod
    def open(source: Any, **parts: Any) -> "SavedRun":
        """From whatever `evaluate` takes, with its `parts`."""
        for key in parts.keys() - _PARTS:
            raise InputError(f"unknown argument {key}; {suggest(key, _PARTS)}")
        parts = {key: part for key, part in parts.items() if part is not None}
        if (policy := loose_policy(source, **_only(parts, ("network", "connectors")))) is not None:
            if "env" not in parts:
                raise InputError("a policy that is not saved in a run needs an env to play; pass it as env=, or --env")
            return SavedRun(resolve_config({"env": parts["env"], "preset": "none"}), {DEFAULT: policy})

        if not (path := RunFolder(source).path).is_file():
            RunFolder(source).require_run()
        state = read_saved(source)
        home = path.parent if path.is_file() else path
        folder = RunFolder(home.parent if path.is_file() and home.name == "checkpoints" else home)
        # A file that was moved away from its run has the run's config with it, and may lie beside another.
        is_at_home = folder.config.is_file() and (path.is_dir() or folder.metrics.exists() or "config" not in state)
        stored = folder.read_config() if is_at_home else Document(parse_value(state.get("config", "{}")))
        data = _only(stored.data, _KEYS) | {"preset": "none"}
        data["policies"] = {name: _only(each, _POLICY_KEYS) for name, each in stored.data.get("policies", {}).items()}
        trained = migrating.trained_with(stored.data, state)
        overrides = migrating.old_defaults(stored.data, state) | _only(parts, ("env",))
        config = resolve_config(replace(stored, data=data), overrides, trained=trained)
        for key, old, new in [] if "env" in parts else changes.differences(trained, stored.data):
            if key.startswith(_TASK):
                log.warning("%s", f"this policy was trained with {key} {old:.80}, but config.yaml has {new:.80}")
        config = changed(config, "sampling", worker_class=None)
        config = changed(config, "evaluation", episodes=config.evaluation.episodes or EvaluationConfig().episodes)
        if any(each["kind"] == "own" for each in state["policies"].values()):
            whole = resolve_config(stored, parts, stored=stored.data, trained=trained)
            policies = _made_by_algorithms(whole, state["policies"])
        else:
            own = _only(parts, ("network", "connectors"))
            policies = {name: build_policy(each, allow_imports=True, **own) for name, each in state["policies"].items()}
        if not (steps := state["steps"]):
            log.warning("playing the weights of step 0, which %s has not trained", folder)
        config = with_room_for(config, state.get("longest_episode", 0))
        return SavedRun(config, policies, state["lessons"], steps, state.get("published", {}))


def loose_policy(source: Any, **own: Any) -> Any:
    """The policy that `source` is or names, unless it is a run's: `random`, a script, or a file of `save_policy`."""
    if isinstance(source, str | os.PathLike) and (path := Path(source).expanduser()).exists():
        if path.suffix == ".py":
            raise InputError(f"{source} is a Python file; name a function in it, as in {path.stem}:my_rule")
        state = read_saved(path) if path.is_file() else {}
        return build_policy(state["policies"][DEFAULT], allow_imports=True, **own) if "is_loose" in state else None
    if isinstance(source, os.PathLike) or (
        isinstance(source, str) and not re.fullmatch(r"random|[\w.]+:[\w.]+", source)
    ):
        raise InputError(
            f"{os.fspath(source)} holds no run and is no file; give a run folder, a policy file, a checkpoint, "
            "module:function or random"
        )
    policy = multi_agent.scripted(source)
    is_object = isinstance(policy, ScriptedPolicy) and not inspect.isfunction(policy.script)
    return ScriptPerEpisode(policy.script) if is_object else policy


def with_room_for(config: Config, longest_episode: int) -> Config:
    """An env may end episodes by a limit that nothing shows, so the default cap gives way to what training saw."""
    if longest_episode >= config.evaluation.max_episode_length == EvaluationConfig().max_episode_length:
        return changed(config, "evaluation", max_episode_length=longest_episode + 1)
    return config


def _made_by_algorithms(config: Config, described: Mapping[str, Any]) -> dict[str, Any]:
    with ExitStack() as cleanup:
        _, trainees = building.trainees(*building.players(config, ()), cleanup, described)
    for name, trainee in trainees.items():
        trainee.trainer.policy.set_weights(described[name].get("weights", {}))
    return {name: trainee.trainer.policy for name, trainee in trainees.items()}


def _only(data: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: data[key] for key in keys if key in data}
