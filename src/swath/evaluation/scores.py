"""Evaluation on complete episodes."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from statistics import pstdev
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from swath import progress, seeds
from swath.config.limits import LIMITS
from swath.config.schema import Config
from swath.envs.group import DEFAULT
from swath.envs.multi_agent.mapping import PAST
from swath.envs.setters.built_in import RESET_SEED, SEEDS
from swath.episodes.batch import EpisodeSummary
from swath.errors import InputError, whole_number
from swath.evaluation.estimates import Estimate, estimate_mean, standard_error
from swath.evaluation.infos import InfoMeans, figure
from swath.evaluation.outcomes import outcomes
from swath.evaluation.worker import Cap, EvaluationWorker
from swath.parameters.plan import Plan, merge_plans
from swath.policies.protocol import RandomPolicy
from swath.runs import multi_agent
from swath.runs.building import worker_factory
from swath.runs.entrants import Entrant, entrants_of
from swath.runs.saved_runs import SavedRun, loose_policy
from swath.sampling.factory import WorkerFactory
from swath.sampling.sampler import Sampler
from swath.sampling.updates import EnvUpdate, as_plan

log = logging.getLogger("swath")
MAX_ENVS = 16


@dataclass(frozen=True)
class Rival:
    """Another policy, on the same episodes."""

    name: str
    return_mean: float
    difference: Estimate
    """How much more the evaluated policy earns in an episode."""

    def __str__(self) -> str:
        low, high = self.difference.low, self.difference.high
        verdict = "too few episodes to tell" if low is None or high is None else "no clear difference"
        verdict = "better" if low is not None and low > 0 else "worse" if high is not None and high < 0 else verdict
        return f"{self.name}, which earns {figure(self.return_mean)}: {verdict}, by {self.difference}"


@dataclass(frozen=True)
class Evaluation:
    """The result of an evaluation: the complete episodes that a policy played, and their means."""

    episodes: list[EpisodeSummary]
    """A summary of each episode. In a multi-agent env, its return is the mean over the trained policies' agents."""
    info_keys: Sequence[str] = ()
    details: Mapping[str, float] = field(default_factory=dict)
    """Further metrics: each policy's mean return per agent in a multi-agent env, the outcomes against random play in
    self-play, and `sampled_return_mean` if greedy play scored far below training."""
    env_steps: int | None = None
    """The number of env steps that the policy had been trained for, if it comes from a run."""
    against: Sequence[Rival] = ()
    """The policies that this one was compared with. Each has a `name`, a `return_mean`, and the paired `difference` in
    return by which this policy leads it."""

    def __repr__(self) -> str:
        return f"Evaluation({self})"

    def __str__(self) -> str:
        error = standard_error(self.returns)
        spread = f" (standard error {figure(error or 0, 2)}, episodes deviate by {figure(pstdev(self.returns), 2)})"
        over = {key: f" over {count} of them" for key, count in self.infos.counts.items()}
        infos = "".join(
            f", {key} {figure(x, 3)}{over.get(key, '')}" for key, x in (self.info_means | {**self.details}).items()
        )
        whose = "" if self.env_steps is None else f", with the weights of step {self.env_steps:,}"
        count = f"{len(self.episodes)} episode{'s' * (len(self.episodes) != 1)}"
        line = f"return {figure(self.return_mean)} over {count}{spread * (error is not None)}"
        rivals = "".join(f"\nAgainst {each}" for each in self.against)
        return f"{line}, mean length {figure(self.length_mean)}{infos}{whose}{rivals}"

    @property
    def returns(self) -> list[float]:
        return [episode.return_ for episode in self.episodes]

    @property
    def return_mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def length_mean(self) -> float:
        return float(np.mean([episode.length for episode in self.episodes]))

    @property
    def info_means(self) -> dict[str, float]:
        """The mean of each of `logging.info_keys` in the episodes' last infos. A boolean is averaged over all episodes,
        and any other value over the episodes that have it."""
        return self.infos.means

    @property
    def infos(self) -> InfoMeans:
        """The `means` of the info keys, with `counts` of the episodes for those that not every episode has."""
        infos = InfoMeans(self.info_keys)
        for episode in self.episodes:
            infos.add(episode.info)
        return infos

    def to_json(self) -> dict[str, Any]:
        return {
            "return_mean": self.return_mean,
            "return_std": pstdev(self.returns),
            "return_standard_error": standard_error(self.returns),
            "returns": self.returns,
            "length_mean": self.length_mean,
            "lengths": [episode.length for episode in self.episodes],
            "info_means": self.info_means,
            **({"info_counts": counts} if (counts := self.infos.counts) else {}),
            **({} if self.env_steps is None else {"env_steps": self.env_steps}),
            **({"against": list(map(asdict, self.against))} if self.against else {}),
            **self.details,
        }


Play = Callable[[int, EnvUpdate], Evaluation]


def evaluation_factory(config: Config, episodes: int, seed: int | None = None, env: Any = None) -> WorkerFactory:
    """The run's env with random streams of its own. Parameters are drawn per episode, so none is cut short.

    `env` is the run's own recipe, which holds what has been compiled.
    """
    factory = worker_factory(config)
    factory.env = env or factory.env
    fixed_count = factory.vector and not isinstance(factory.env.source, EnvSpec)
    count = min(episodes, MAX_ENVS, MAX_ENVS if factory.is_stock else factory.envs_per_worker)
    return replace(
        factory,
        workers=1,
        envs_per_worker=factory.envs_per_worker if fixed_count else count,
        seed=seeds.integer(seed_of(seed, config), "evaluation"),
        worker_class=EvaluationWorker,
        parameters=replace(factory.parameters, interval=None),
        keep_infos=bool(config.logging.info_keys),
        keep_frames=False,
        compiled=False,  # whole episodes are stepped
        hooks=[] if factory.time_limit else [Cap(config.evaluation.max_episode_length)],
    )


def seed_of(given: int | None, config: Config) -> int:
    return config.seed if given is None else whole_number(given, "seed", 0)


def episode_count(given: int | None, config: Config) -> int:
    count = config.evaluation.episodes if given is None else given
    return whole_number(count, "episodes", 1, LIMITS["evaluation.episodes"])


@contextmanager
def evaluator(
    policies: Mapping[str, Any], config: Config, factory: WorkerFactory, sampled: bool = False
) -> Iterator[Play]:
    """A function that plays so many episodes, of the trained `policies` beside the run's others.

    After self-play the opponent is random. A run on Ray gets a process, since its workers hold what it asked for.
    """

    def play(episodes: int, update: EnvUpdate) -> Evaluation:
        by_policy = sampler.call("play", episodes, EnvUpdate.of(update))[0]
        progress.advance(episodes * (backend != "local"))  # a worker in this process has said so itself
        finished = [episode for name in policies for episode in by_policy[name]]
        cap = config.evaluation.max_episode_length
        if not factory.time_limit and any(each.truncated and each.length == cap for each in finished):
            log.warning("evaluation cut episodes off after %d steps; see evaluation.max_episode_length", cap)
        details = outcomes(finished, by_policy.get(PAST, ()))
        if len(policies) > 1:
            details = {
                f"{key}/return_mean": Evaluation(by_policy[key]).return_mean for key in policies if by_policy[key]
            }
        return Evaluation(_by_game(finished), config.logging.info_keys, details)

    others = multi_agent.untrained(config) | ({PAST: RandomPolicy()} if config.self_play else {})
    factory = multi_agent.with_mapping(config, factory, multi_agent.networks_of({**policies, **others}), share=1.0)
    backend = "local" if config.sampling.backend == "local" else "process"
    timeout, restarts = config.sampling.timeout, config.sampling.max_restarts
    with Sampler(factory, playing(policies, sampled) | others, backend, timeout, max_restarts=restarts) as sampler:
        yield play


def playing(policies: Mapping[str, Any], sampled: bool) -> dict[str, Any]:
    return {name: x.greedy() if hasattr(x, "greedy") and not sampled else x for name, x in policies.items()}


def beside_held_out(play: Play, config: Config, episodes: int, update: EnvUpdate) -> Evaluation:
    """Where training kept to some seeds, the details say how the policy does on others."""
    evaluation, trained = play(episodes, update), config.environment_parameters.support(RESET_SEED, update.lessons)
    if not trained or (update.parameters and RESET_SEED in update.parameters.names):
        return evaluation
    gaps = zip([-1, *(high for _, high in trained)], [*(low for low, _ in trained), SEEDS], strict=True)
    below, above = max(gaps, key=lambda gap: gap[1] - gap[0])
    if above - below < 2:
        return evaluation
    others = as_plan({RESET_SEED: {"integers": [below + 1, above - 1]}})
    held_out = play(episodes, replace(update, parameters=merge_plans(update.parameters or others, others))).return_mean
    details = {"held_out_return_mean": held_out, "generalization_gap": evaluation.return_mean - held_out}
    return replace(evaluation, details={**evaluation.details, **details})


def _by_game(episodes: Sequence[EpisodeSummary]) -> list[EpisodeSummary]:
    games: dict[str, list[EpisodeSummary]] = {}
    for episode in episodes:
        games.setdefault(episode.id_, []).append(episode)
    return [
        replace(
            max(agents, key=lambda x: x.length), return_=sum(x.return_ for x in agents) / len(agents), agent_id=None
        )
        for agents in games.values()
    ]


def evaluate(
    run: Any,
    episodes: int | None = None,
    *,
    against: Any = (),
    parameters: Any = None,
    seed: int | None = None,
    sampled: bool = False,
    **parts: Any,
) -> Evaluation:
    """Evaluate a run's saved policy on the run's env. It acts greedily, or with `sampled` it samples as in training.

    `run` is a run folder, a policy file or a checkpoint. If `env` is given, it may also be a policy, `random`, or a
    function of an observation. `against` is a list or a mapping of baselines in the same forms, which play the same
    episodes. `parameters` (values, distributions or a file) replace the training parameters of the same name. `env`,
    `network`, `connectors` and `algorithm` supply the parts of the run that exist only as Python objects.
    """
    plan = None if parameters is None else as_plan(parameters)
    rivals = entrants_of(against)
    host = next((each.run for each in rivals.values() if each.run and not any(parts.values())), None)
    if host and (policy := loose_policy(run)) is not None:
        saved = replace(Entrant("", {DEFAULT: policy}).in_place_of(host), steps=None)
    else:
        saved = SavedRun.open(run, **parts)
    episodes = episode_count(episodes, saved.config)
    progress.expect(episodes * (1 + len(rivals) + (RESET_SEED in saved.config.environment_parameters.names)))
    others = {}
    for name, rival in rivals.items():
        try:
            others[name] = score(rival.in_place_of(saved), episodes, plan, seed, sampled)
        except InputError as error:
            raise InputError(f"cannot play {name} in its place: {error}") from None
    own = score(saved, episodes, plan, seed, sampled, with_held_out=True)
    if (
        others
        and not any(x for each in (own, *others.values()) for x in each.returns)
        and evaluation_factory(saved.config, 1).agents()
    ):
        log.warning("each of them has played against itself, so gains and losses cancel; swath match has them meet")
    return replace(own, against=[Rival(name, each.return_mean, _lead(own, each)) for name, each in others.items()])


def score(
    saved: SavedRun,
    episodes: int | None = None,
    plan: Plan | None = None,
    seed: int | None = None,
    sampled: bool = False,
    with_held_out: bool = False,
) -> Evaluation:
    episodes, update = episode_count(episodes, saved.config), EnvUpdate(plan, lessons=saved.lessons)
    with evaluator(saved.policies, saved.config, evaluation_factory(saved.config, episodes, seed), sampled) as play:
        evaluation = beside_held_out(play, saved.config, episodes, update) if with_held_out else play(episodes, update)
    return replace(evaluation, env_steps=saved.steps)


def _lead(own: Evaluation, other: Evaluation) -> Estimate:
    theirs = {episode.id_: episode.return_ for episode in other.episodes}
    return estimate_mean([each.return_ - theirs[each.id_] for each in own.episodes if each.id_ in theirs])
