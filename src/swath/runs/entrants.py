"""Whatever can be played beside a run: other runs, files, policies and scripts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from swath.connectors.protocol import name_of
from swath.envs.group import DEFAULT
from swath.envs.multi_agent.mapping import policy_mapping
from swath.errors import InputError
from swath.files import references
from swath.runs.saved_runs import SavedRun, loose_policy


@dataclass(frozen=True)
class Entrant:
    name: str
    policies: dict[str, Any]
    run: SavedRun | None = None

    def for_roles(self, names: Sequence[str]) -> dict[str, Any]:
        """In place of a run's trained policies."""
        if len(self.policies) == 1:
            return dict.fromkeys(names, *self.policies.values())
        if missing := [name for name in names if name not in self.policies]:
            raise InputError(f"{self.name} has the policies {', '.join(self.policies)}, and none named {missing[0]}")
        return {name: self.policies[name] for name in names}

    def for_agent(self, agent: Any, observation_space: Any, action_space: Any) -> Any:
        name: Any = next(iter(self.policies))
        if self.run is not None and len(self.policies) > 1:
            config = self.run.config
            own = config.policy_for and references.build(config.policy_for, "policy_for", {})
            name = policy_mapping(own or {key: each.agents for key, each in config.policies.items()}, ())(agent, 0)
        if name not in self.policies:
            raise InputError(f"{self.name} has trained no policy for the agent {agent}")
        settings = getattr(getattr(policy := self.policies[name], "model", None), "settings", None)
        is_privileged = settings and (settings.critic_only or settings.sees_parameters)  # its worker adds to them
        if hasattr(policy, "check_spaces") and not is_privileged:
            try:
                policy.check_spaces(observation_space, action_space)
            except InputError as error:
                raise InputError(f"{self.name} cannot play {agent}: {error}") from None
        return policy


def entrants_of(given: Any) -> dict[str, Entrant]:
    """From one, a list, or a mapping that names them."""
    listed = given if isinstance(given, list | tuple) else [given]
    named = list(given.items()) if isinstance(given, Mapping) else [(_name(each), each) for each in listed]
    entrants: dict[str, Entrant] = {}
    for first, source in named:
        name, count = str(first), 1
        while name in entrants:
            name = f"{first} ({(count := count + 1)})"
        if (policy := loose_policy(source)) is not None:
            entrants[name] = Entrant(name, {DEFAULT: policy})
        else:
            entrants[name] = Entrant(name, (run := SavedRun.open(source)).policies, run)
    return entrants


def _name(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else name_of(source)
