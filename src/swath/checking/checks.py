"""`check`: play an env at random, and say what training would meet."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from swath.checking import findings
from swath.checking.findings import Finding
from swath.checking.gymnasium_checks import ask_gymnasium
from swath.checking.playing import HoldingPolicy, OtherGlobals, Play, play
from swath.checking.results import Check, PolicyCheck
from swath.config.plain import changed
from swath.config.resolving import ConfigSource, resolve_config
from swath.config.schema import Config
from swath.envs.multi_agent.mapping import PAST
from swath.episodes.batch import EpisodeBatch
from swath.errors import EnvError, EnvOutputError
from swath.policies.protocol import RandomPolicy
from swath.runs import building, multi_agent
from swath.sampling.factory import WorkerFactory

SHORT, LONG = (1.5, 20_000), (6.0, 200_000)
"""The seconds and steps of a play, and of one that looks for what has not yet been seen."""


def check(config: ConfigSource) -> Check:
    """Check a config's env for faults by playing it with random actions for a few seconds. Nothing is trained or
    written."""
    return check_resolved(resolve_config(config))


def check_resolved(config: Config) -> Check:
    try:
        return _checked(config)
    except EnvError as error:
        code = "bad_output" if isinstance(error, EnvOutputError) else "env_error"
        if re.search(r", outside (Multi)?Discrete\(", str(error)) and code == "bad_output":
            code = "observation_outside_space"
        return Check(config, [Finding(code, f"{error}. Training would stop here, so mend this first.")])


def _checked(config: Config) -> Check:
    config, factory, others = building.players(config, ())
    factory = replace(factory, env=factory.env.for_new_run())
    alone = changed(config, "sampling", backend="local").model_copy(update={"learners": 1})
    with ExitStack() as cleanup:
        trainees = building.trainees(alone, factory, others, cleanup, None)[1]
    names = [*trainees, *others, *([PAST] if config.self_play else [])]
    random, held = (play(factory, names, policy, *SHORT) for policy in (RandomPolicy(), HoldingPolicy()))
    has_ended = any(batch.chunks.done.sum() > 2 for batch in random.batches.values())
    if not has_ended or any(_unseen(name, factory, (random, held)) for name in trainees):
        held = play(factory, names, HoldingPolicy(), *LONG)
    remarks, resets_alike = ask_gymnasium(factory.env)
    remarks = [f"Gymnasium's checker says: {each}" for each in remarks]
    found = list(_of_the_seed(factory, names, random, held, resets_alike))
    policies, is_game = {}, factory.agents() is not None
    for name, own in multi_agent.trained(config).items():
        if name in random.batches:
            batch, whose = random.batches[name], f"{name}: " if len(trainees) > 1 else ""
            both = [each.batches[name] for each in (random, held) if name in each.batches]
            of_policy = [*findings.outside_space([batch]), *_unseen(name, factory, (random, held))]
            if not any(each.code == "observation_outside_space" for each in of_policy):
                remarks += [f"With actions that were held, {x.message}" for x in findings.outside_space(both)]
            if not is_game:  # where a full board ends the game
                of_policy += findings.time_limit_as_termination(EpisodeBatch.concatenate(both))
            found += [replace(each, message=whose + each.message) for each in of_policy]
            policies[name] = PolicyCheck(batch, both, own, trainees[name].trainer.policy)
    return Check(config, found, policies, remarks, random.steps, random.steps / random.seconds)


def _unseen(name: str, factory: WorkerFactory, plays: Sequence[Play]) -> list[Finding]:
    """The findings that longer play might undo."""
    if not (batches := [each.batches[name] for each in plays if name in each.batches]):
        return []
    endless = () if factory.time_limit else findings.endless_episodes(batches)
    return [*findings.constant_rewards(batches), *findings.constant_observations(batches), *endless]


def _of_the_seed(
    factory: WorkerFactory, names: Sequence[str], random: Play, held: Play, resets_alike: bool
) -> Iterator[Finding]:
    """Only an env that repeats can show what actions change."""

    def repeats(*hooks: Any) -> bool:
        return random.goes_as(play(factory, names, RandomPolicy(), 0.5, 4000, *hooks))

    cause, cure = "", "Call super().reset(seed=seed) in reset, and draw every random number from self.np_random."
    if repeats(OtherGlobals()):
        if not resets_alike:
            cause, cure = "something is left over from the episode before", "Set all of the env's state in reset."
    elif repeats():
        cause = "the env draws from a global generator, which Swath seeds, but cannot restore when a run is resumed"
    else:
        yield Finding(
            "seed_does_not_repeat", f"The same seed and actions gave other episodes, so no run repeats. {cure}"
        )
        return
    if cause:
        yield Finding("seed_does_not_repeat", f"A reset with the same seed gave another episode: {cause}. {cure}")
    if random.goes_as(held):
        yield Finding(
            "actions_change_nothing",
            f"Other actions gave the same observations and rewards for {min(random.steps, held.steps):,} steps. "
            "Have step use its action, and see that it is not rounded or clipped away.",
        )
