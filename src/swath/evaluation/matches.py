"""`match`: policies and scripts against each other in a game."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from swath import progress, seeds
from swath.config.resolving import resolve_config
from swath.config.schema import Config
from swath.envs.multi_agent.mapping import matches
from swath.errors import InputError, suggest, whole_number
from swath.evaluation.estimates import Estimate
from swath.evaluation.outcomes import Sides, outcome
from swath.evaluation.ratings import fit_ratings
from swath.evaluation.scores import evaluation_factory, playing, seed_of
from swath.runs import multi_agent
from swath.runs.entrants import Entrant, entrants_of
from swath.runs.saved_runs import SavedRun
from swath.sampling.sampler import Sampler
from swath.sampling.updates import EnvUpdate

MOST_ENTRANTS, MOST_GAMES = 100, 1_000_000


@dataclass(frozen=True)
class Match:
    """The result of `match`: the outcomes of the games, and the Elo ratings fitted to them."""

    ratings: dict[str, Estimate]
    """Each entrant's Elo rating by name, the strongest first. The mean rating is 1,000."""
    results: dict[str, dict[str, tuple[int, int, int]]]
    """`results[a][b]` has the wins, draws and losses of `a` against `b`."""

    def __repr__(self) -> str:
        return f"Match({', '.join(f'{name}: {each.value:.0f}' for name, each in self.ratings.items())})"

    def to_json(self) -> dict[str, Any]:
        return {
            "ratings": [{"name": name, **asdict(each)} for name, each in self.ratings.items()],
            "results": [
                {"name": name, "against": other, **dict(zip(("wins", "draws", "losses"), counts, strict=True))}
                for name, own in self.results.items()
                for other, counts in own.items()
            ],
        }


def match(
    entrants: Sequence[Any] | Mapping[str, Any],
    games: int = 100,
    *,
    env: Any = None,
    teams: Sequence[str] = (),
    seed: int | None = None,
    sampled: bool = True,
) -> Match:
    """Play a round-robin tournament in a multi-agent env. In each game, the side with the higher mean return wins.

    Each pair of entrants plays `games` games, rounded up so that both play every side equally often. An entrant is
    anything that `evaluate` takes. It controls one team, by default one agent, and its opponent all other agents. `env`
    defaults to that of the first run. Policies sample their actions unless `sampled` is false, since greedy ones would
    play the same game every time.
    """
    games, players = whole_number(games, "games", 1, MOST_GAMES), entrants_of(entrants)
    if not 2 <= len(players) <= MOST_ENTRANTS:
        raise InputError(f"a match takes from 2 to {MOST_ENTRANTS} entrants, not {len(players)}")
    host = _host(players, env)
    config, agents = host.config, evaluation_factory(host.config, 1).agents()
    if agents is None:
        raise InputError("a match needs a game of several agents; for one agent, use swath eval --against")
    teams = [teams] if isinstance(teams, str) else teams
    for each in players.values():
        each.warn_of_other_env(config)
    seatings = _seatings(list(agents), teams or (config.self_play.teams if config.self_play else ()))
    seats = {name: {agent: each.for_agent(agent, *agents[agent]) for agent in agents} for name, each in players.items()}

    share, pairs = -(-games // len(seatings)), list(itertools.combinations(players, 2))
    progress.expect(share * len(seatings) * len(pairs))
    results: dict[str, dict[str, Any]] = {name: {} for name in players}
    for number, (one, other) in enumerate(pairs):
        counts = np.zeros(3, int)
        for turn, own in enumerate(seatings):
            table = {agent: seats[one if agent in own else other][agent] for agent in agents}
            counts += _play(
                host, table, own, share, seeds.integer(seed_of(seed, config), "match", number, turn), sampled
            )
        results[one][other], results[other][one] = tuple(counts.tolist()), tuple(counts[::-1].tolist())
    points = [[np.dot(results[one].get(other, (0, 0, 0)), (1, 0.5, 0)) for other in players] for one in players]
    ranked = sorted(zip(players, fit_ratings(np.array(points)), strict=True), key=lambda each: -each[1].value)
    return Match(dict(ranked), results)


def _host(players: Mapping[str, Entrant], env: Any) -> SavedRun:
    if env is not None:
        return SavedRun(resolve_config({"env": env, "preset": "none"}), {})
    for each in players.values():
        if each.run is not None:
            return each.run
    raise InputError("none of the entrants is a run, so name the game: --env, or env= from Python")


def _seatings(agents: list[Any], patterns: Sequence[str]) -> list[set[Any]]:
    """The agents of the first of two entrants: each team alone, and all but each team."""
    teams = [{agent for agent in agents if matches(agent, each)} for each in patterns] or [{agent} for agent in agents]
    for pattern, team in zip(patterns, teams, strict=False):
        if not team:
            raise InputError(f"the team {pattern} has no agent; {suggest(pattern, map(str, agents))}")
    if any(len(team) == len(agents) for team in teams):
        raise InputError(f"a match needs two sides, and a team has all of the agents {', '.join(map(str, agents))}")
    both = [*teams, *(set(agents) - team for team in teams)]
    return [each for index, each in enumerate(both) if each not in both[:index]]


def _play(host: SavedRun, table: dict[Any, Any], own: set[Any], games: int, seed: int, sampled: bool) -> list[int]:
    """The wins, draws and losses of the agents that are `own`. `table` has each agent's policy."""
    names = {agent: f"seat {index}" for index, agent in enumerate(table)}
    policies = playing({names[agent]: policy for agent, policy in table.items()}, sampled)
    config: Config = host.config.model_copy(update={"policies": {}, "self_play": None, "policy_for": None})
    factory = multi_agent.with_mapping(
        config, evaluation_factory(config, games, seed), multi_agent.networks_of(policies)
    )
    with Sampler(replace(factory, policy_for=partial(_seat, names)), policies) as sampler:
        played = sampler.call("play", games, EnvUpdate(lessons=host.lessons))[0]
    sides: dict[str, Sides] = {}
    for episode in itertools.chain(*played.values()):
        sides.setdefault(episode.id_, ([], []))[episode.agent_id not in own].append(episode.return_)
    # A side that never got to act has earned nothing.
    outcomes = [outcome(ours or [0.0], theirs or [0.0]) for ours, theirs in sides.values()]
    return [int(sum(each[f"{kind}_rate"] for each in outcomes)) for kind in ("win", "draw", "loss")]


def _seat(names: Mapping[Any, str], agent: Any) -> str | None:
    return names.get(agent)
