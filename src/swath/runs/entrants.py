"""Whatever can be played beside a run: other runs, files, policies and scripts."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from swath.config.plain import changed, to_plain
from swath.config.schema import Config
from swath.connectors.protocol import name_of
from swath.envs.group import DEFAULT
from swath.envs.multi_agent.mapping import policy_mapping
from swath.errors import InputError
from swath.files import references
from swath.policies.protocol import RandomPolicy
from swath.runs import changes
from swath.runs.saved_runs import SavedRun, loose_policy

log = logging.getLogger("swath")
_AGENTS_OWN = re.compile(
    r"(gymnasium\.wrappers[\w.]*:)?(\w+Observation|(Clip|Rescale|Discretize)Action|Record(EpisodeStatistics|Video))"
)


@dataclass(frozen=True)
class Entrant:
    name: str
    policies: dict[str, Any]
    run: SavedRun | None = None

    def in_place_of(self, host: SavedRun) -> SavedRun:
        """The host's task, with these policies for its trained ones, and their own ways to see and act."""
        config = host.config
        self.warn_of_other_env(config)
        if self.run is not None or isinstance(self.policies[DEFAULT], RandomPolicy):  # a loose file has no others
            own = self.run.config.env.wrappers if self.run else ()
            if _of_task(own) != _of_task(config.env.wrappers):
                own = (*_of_task(config.env.wrappers), *filter(is_agents_own, own))
            config = changed(config, "env", wrappers=own)
        return replace(host, config=config, policies=self._for_roles(host))

    def warn_of_other_env(self, config: Config) -> None:
        if self.run is None:
            return
        here, there = ({"id": x.id, "wrappers": _of_task(x.wrappers)} for x in (config.env, self.run.config.env))
        for key, new, old in changes.differences(to_plain(here), to_plain(there)):
            log.warning("%s", f"{self.name} was trained with env.{key} {old:.80}, and plays with {new:.80}")

    def _for_roles(self, host: SavedRun) -> dict[str, Any]:
        if len(self.policies) == 1:
            [(own, policy)], theirs = self.policies.items(), host.config.policies
            role = self.run and self.run.config.policies.get(own)
            for name in host.policies.keys() & theirs.keys():
                if role and role.agents != theirs[name].agents:
                    log.warning("%s has trained only the policy %s, which here plays as %s", self.name, own, name)
            return dict.fromkeys(host.policies, policy)
        if missing := [name for name in host.policies if name not in self.policies]:
            raise InputError(f"{self.name} has the policies {', '.join(self.policies)}, and none named {missing[0]}")
        return {name: self.policies[name] for name in host.policies}

    def for_agent(self, agent: Any, observation_space: Any, action_space: Any) -> Any:
        name: Any = next(iter(self.policies))
        if self.run is not None and (config := self.run.config).policies:
            own = config.policy_for and references.build(config.policy_for, "policy_for", {})
            role = policy_mapping(own or {key: each.agents for key, each in config.policies.items()}, ())(agent, 0)
            if len(self.policies) > 1:
                name = role
            elif role != name:
                log.warning("%s has trained only the policy %s, which here also plays %s", self.name, name, agent)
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


def is_agents_own(wrapper: Any) -> bool:
    """Whether it is one of Gymnasium's that record episodes, or change how an agent sees or acts, and not the score."""
    return bool(_AGENTS_OWN.fullmatch(str(min(wrapper, default="") if type(wrapper) is dict else wrapper)))


def _of_task(wrappers: Sequence[Any]) -> list[Any]:
    return [each for each in wrappers if not is_agents_own(each)]


def _name(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else name_of(source)
