"""`SavedRun`: what it takes to play a run's policies again."""

import os
from dataclasses import dataclass, replace
from typing import Any

from gymnasium.envs.registration import EnvSpec

from swath.envs.recipes import EnvRecipe
from swath.files.documents import read_document
from swath.files.states import load_state
from swath.policies.saving import POLICY_FILE, load_policy, read_policies
from swath.training.config import Config, EvaluationConfig
from swath.training.folder import RunFolder
from swath.training.resolving import resolve_config

# The rest of a config is for learning, and may name code that playing has no need to import.
_KEYS = ("env", "seed", "sampling", "environment_parameters", "evaluation", "logging", "policy_for", "self_play")
_POLICY_KEYS = ("agents", "frozen", "script")


@dataclass(frozen=True)
class SavedRun:
    """Like the run's config, it may import the code that it names."""

    config: Config
    policies: dict[str, Any]
    lessons: tuple[int, ...] | None

    @staticmethod
    def open(folder: str | os.PathLike[str], env: Any = None, **parts: Any) -> "SavedRun":
        """`env`, `network` and `connectors` stand in for those that live only in Python."""
        files = RunFolder(folder)
        files.require_run()
        saved = read_document(files.config)
        data = _only(saved.data, _KEYS) | {"preset": "none"}
        data["policies"] = {name: _only(each, _POLICY_KEYS) for name, each in saved.data.get("policies", {}).items()}
        config = resolve_config(replace(saved, data=data), {} if env is None else {"env": env})
        config = _changed(config, "sampling", worker_class=None)
        config = _changed(config, "evaluation", episodes=config.evaluation.episodes or EvaluationConfig().episodes)
        policies = {name: load_policy(folder, name, allow_imports=True, **parts) for name in read_policies(folder)}
        return SavedRun(config, policies, load_state(files.path / POLICY_FILE).get("lessons"))

    def on_separate_envs(self) -> "SavedRun":
        """A policy that an id's own vector class trained can play the single env. Any other run stays as it is."""
        env = self.config.env
        if env.vector and not env.wrappers and isinstance(EnvRecipe.of(env.id).source, EnvSpec):
            return replace(self, config=_changed(self.config, "env", vector=False))
        return self


def _only(data: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: data[key] for key in keys if key in data}


def _changed(config: Config, section: str, **values: Any) -> Config:
    return config.model_copy(update={section: getattr(config, section).model_copy(update=values)})
