"""Who plays in a run: the policies that learn, those that do not, and the agents of each."""

import glob
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from swath.config.schema import Config, PolicyConfig, SelfPlayConfig
from swath.envs.group import DEFAULT
from swath.envs.multi_agent.assignment import STATE_KEY, kind_of
from swath.envs.multi_agent.mapping import PAST, AgainstThePast, matches, policy_mapping
from swath.envs.setters.built_in import RESET_SEED
from swath.errors import InputError, suggest
from swath.files import references
from swath.networks.settings import PARAMETERS_KEY
from swath.policies.protocol import RandomPolicy
from swath.policies.saving import load_policy, read_policies
from swath.policies.scripts import ScriptedPolicy
from swath.sampling.factory import WorkerFactory

log = logging.getLogger("swath")


def with_policies(config: Config, factory: WorkerFactory) -> Config:
    """Where the config names no policies, agents with the same spaces share one. Self-play gets its teams."""
    agents = factory.agents()
    if agents is None:
        if config.policies or config.self_play or config.policy_for:
            raise InputError(
                f"policies, policy_for and self_play need a PettingZoo env; {factory.env.name} has one agent"
            )
        return config
    if config.policies and config.self_play is None:
        _warn_of_idle(config, list(agents))
        return config
    kinds = {agent: kind_of(agent, *spaces) for agent, spaces in agents.items()}
    groups: list[list[Any]] = []
    for agent in agents:
        if (group := next((each for each in groups if kinds[each[0]] == kinds[agent]), None)) is None:
            groups.append(group := [])
        group.append(agent)
    if config.self_play is not None:
        if config.policies or config.policy_for:
            raise InputError("self_play trains one policy for all agents; leave out policies and policy_for")
        return config.model_copy(update={"self_play": _with_teams(config.self_play, groups)})
    if len(groups) < 2:
        return config
    stems = [str(group[0]).rstrip("0123456789").rstrip("_-") for group in groups]
    names = stems if all(stems) and len(set(stems)) == len(stems) else [str(group[0]) for group in groups]
    policies = {name: _shared(config, tuple(map(str, group))) for name, group in zip(names, groups, strict=True)}
    return config.model_copy(update={"policies": policies})


def trained(config: Config) -> dict[str, PolicyConfig]:
    if not config.policies:
        return {DEFAULT: _shared(config, ())}
    if not (learning := {name: each for name, each in config.policies.items() if each.learns}):
        raise InputError("every policy is frozen or scripted, so there is nothing to train")
    return learning


def untrained(config: Config) -> dict[str, Any]:
    """The frozen and the scripted."""
    policies: dict[str, Any] = {}
    for name, each in config.policies.items():
        if each.frozen is not None and each.script is not None:
            raise InputError(f"the policy {name} is both frozen and a script; leave out one")
        if each.frozen is not None:
            saved = read_policies(each.frozen)
            policies[name] = load_policy(each.frozen, name if len(saved) > 1 else None, allow_imports=True)
        elif each.script is not None:
            policies[name] = scripted(each.script)
    return policies | {name: scripted(each) for name, each in _scripts(config).items()}


def scripted(reference: Any) -> Any:
    """A policy from `random`, a function of an observation, a policy, or `module:name` of either."""
    script = references.build(reference, "script", {"random": RandomPolicy})
    return script if hasattr(script, "act") else ScriptedPolicy(script)


def with_mapping(
    config: Config, factory: WorkerFactory, networks: Mapping[str, Any], share: float | None = None
) -> WorkerFactory:
    """`factory`, knowing who plays whom and sees what. `networks` are models, or sections of the config.

    `share` replaces that of self-play's games against the past, and leaves out its scripts.
    """
    settings = {name: getattr(each, "settings", each) for name, each in networks.items()}
    with_state = [name for name, each in settings.items() if STATE_KEY in getattr(each, "critic_only", ())]
    privileged = (
        name
        for name, x in settings.items()
        if PARAMETERS_KEY in getattr(x, "critic_only", ()) or getattr(x, "sees_parameters", False)
    )
    shown = {name: _shown(config, name, networks[name]) for name in privileged}
    policy_for: Any = None
    if (self_play := config.self_play) is not None:
        scripts = tuple(_scripts(config)), self_play.script_share
        policy_for = AgainstThePast(self_play.teams, *((self_play.share, *scripts) if share is None else (share,)))
        with_state += [PAST] * bool(with_state)
        shown |= {PAST: shown[DEFAULT]} if DEFAULT in shown else {}
    elif config.policy_for is not None:
        policy_for = references.build(config.policy_for, "policy_for", {})
    elif config.policies:
        policy_for = {name: each.agents for name, each in config.policies.items()}
    return replace(factory, policy_for=policy_for, with_state=with_state, shown_parameters=shown)


def networks_of(policies: Mapping[str, Any]) -> dict[str, Any]:
    return {name: policy.model for name, policy in policies.items() if hasattr(policy, "model")}


def require_behaviors(config: Config) -> None:
    """With several policies, a lesson's `behavior` says whose episodes count."""
    names = list(trained(config))
    if config.teacher and config.teacher["name"] == "adr" and (own := config.teacher["behavior"]) not in (None, *names):
        raise InputError(f"teacher.behavior is {own}, which is no trained policy; {suggest(own, names)}")
    for curriculum in config.environment_parameters.curricula if len(names) > 1 else ():
        for lesson in curriculum.lessons:
            if (behavior := lesson.criteria and lesson.criteria.behavior) and behavior not in names:
                raise InputError(
                    f"the curriculum {curriculum.name} names the behavior {behavior}; {suggest(behavior, names)}"
                )


def _scripts(config: Config) -> dict[str, Any]:
    return {f"script_{index}": each for index, each in enumerate(config.self_play.scripts if config.self_play else ())}


def _shown(config: Config, name: str, network: Any) -> list[str]:
    """A model has those that it was trained with, a student its teacher's, and any other all that are numbers."""
    if hasattr(network, "spaces"):
        return list(getattr(network.spaces.observation.get(PARAMETERS_KEY), "spaces", ()))
    if taught := getattr(trained(config)[name].algorithm, "shown_parameters", None):
        return list(taught)
    plan = config.environment_parameters
    names = [x for x in plan.names if x != RESET_SEED and not any(isinstance(low, str) for low, _ in plan.support(x))]
    if not names and network.sees_parameters:
        raise InputError("network.sees_parameters has nothing to show; give environment_parameters")
    return names


def _with_teams(self_play: SelfPlayConfig, groups: list[list[Any]]) -> SelfPlayConfig:
    """`groups` are the agents, by their spaces."""
    if len(groups) > 1:
        raise InputError(f"self_play needs agents with the same spaces, unlike {groups[0][0]} and {groups[1][0]}")
    agents = [str(agent) for group in groups for agent in group]
    if len(teams := self_play.teams or tuple(map(glob.escape, agents))) < 2:
        raise InputError(f"self_play needs two teams or more; the agents are {', '.join(agents)}")
    for team in teams:
        if not any(matches(agent, team) for agent in agents):
            raise InputError(f"self_play's team {team} has no agent; {suggest(team, agents)}")
    return self_play.model_copy(update={"teams": teams})


def _warn_of_idle(config: Config, agents: list[Any]) -> None:
    """Of untrained policies without an agent. It is no error, since theirs may be unknown until they join."""
    mapping = policy_mapping({name: each.agents for name, each in config.policies.items()}, ())
    playing = {mapping(agent, 0) for agent in agents}
    for name, each in config.policies.items():
        if config.policy_for is None and not each.learns and name not in playing:
            listed = ", ".join(map(str, agents))
            log.warning("the policy %s plays none of %s; an agent goes to the first policy that matches", name, listed)


def _shared(config: Config, agents: tuple[str, ...]) -> PolicyConfig:
    parts = {name: getattr(config, name) for name in ("algorithm", "network", "connectors", "init_from")}
    return PolicyConfig(agents=agents, **parts)
