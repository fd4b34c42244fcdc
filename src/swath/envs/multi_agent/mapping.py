"""Which policy plays which agent."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from swath.envs.group import DEFAULT
from swath.errors import InputError

PolicyMapping = Callable[[Any, int], str | None]
"""From an agent and the id of its episode to a policy's name."""
PAST = "past"
"""The policy that plays earlier versions in self-play."""


def policy_mapping(given: Any, names: Sequence[str]) -> PolicyMapping:
    """From `{policy: patterns}`, or a function of an agent and perhaps its episode's id.

    The first policy that matches an agent plays it. One without patterns plays the agents that it is named
    for; or, if it is `default`, all that are left.
    """
    if given is None:
        given = dict.fromkeys(names, ())
    if isinstance(given, Mapping):
        patterns = {name: each or (name, f"{name}_*") for name, each in given.items()}
        rest = DEFAULT if DEFAULT in given and not given[DEFAULT] else None
        return lambda agent, episode: next((name for name, each in patterns.items() if matches(agent, each)), rest)
    if not callable(given):
        raise InputError(f"policy_for is a function of an agent, or patterns by policy name; not {given!r}")
    wants_episode = sum(p.default is p.empty for p in inspect.signature(given).parameters.values()) > 1
    return given if wants_episode else lambda agent, episode: given(agent)


def matches(agent: Any, patterns: str | Sequence[str]) -> bool:
    listed = [patterns] if isinstance(patterns, str) else patterns
    return any(str(agent) == each or fnmatchcase(str(agent), each) for each in listed)


@dataclass(frozen=True)
class AgainstThePast:
    """In a share of episodes one team, drawn at random, meets `PAST` or a script in all other places."""

    teams: Sequence[str]
    """A pattern for each."""
    share: float
    scripts: Sequence[str] = ()
    script_share: float = 0.0
    """Of those episodes."""

    def __call__(self, agent: Any, episode: int) -> str:
        draws = hashlib.blake2b(episode.to_bytes(8, "little"), digest_size=8).digest()
        team = self.teams[int.from_bytes(draws[:4], "little") % len(self.teams)]
        if (draw := int.from_bytes(draws[4:], "little")) >= self.share * 2**32 or matches(agent, team):
            return DEFAULT
        meets_a_script = self.scripts and draw < self.script_share * self.share * 2**32
        return self.scripts[draw % len(self.scripts)] if meets_a_script else PAST
