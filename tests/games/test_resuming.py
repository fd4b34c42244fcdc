import numpy as np
import pytest
from games.plays import InTurns, contents, game, sampler_of
from training.small_runs import small, untimed_metrics

import swath
from swath.policies.saving import read_policies

KNOWN = {"possible_agents": ["a_0", "b_1"]}
PAST = {"every": 16, "swap_every": 8, "pool": 2}
CASES = {
    "turns, memory and history": {
        "env": game("InTurns", **KNOWN),
        "policies": {"a": {"network": {"memory": "gru"}}, "b": {"connectors": ["history"]}},
    },
    "joining and leaving at once": {"env": game("AtOnce"), "sampling": {"max_episode_length": 6}},
    "self-play": {"env": game("InTurns", **KNOWN), "self_play": PAST | {"teams": ["a_*", "b_*"]}},
    "parameters": {"env": game(steps=5), "environment_parameters": {"stake": {"uniform": [0, 1]}}, "self_play": PAST},
    "continuous actions": {
        "env": {"id": "mpe/simple_speaker_listener-v4", "kwargs": {"continuous_actions": True, "max_cycles": 5}},
        "algorithm": {"name": "ppo", "epochs": 1},
        "framework": "torch",
    },
}


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_run_is_the_one_that_never_stopped(case, tmp_path):
    config = small(**CASES[case], horizon=96, logging={"every": 16})
    whole = swath.train(config | {"stop": {"steps": 96}}, tmp_path / "whole").folder
    parts = swath.train(config | {"stop": {"steps": 32}}, tmp_path / "parts").folder
    assert [swath.resume(parts, steps).inexact_resume for steps in (48, 96)] == [None, None]
    np.testing.assert_equal(read_policies(parts), read_policies(whole))
    assert untimed_metrics(parts) == untimed_metrics(whole)


def test_a_sampler_goes_on_from_any_step_whichever_policies_are_playing_then():
    policies = {"a": swath.RandomPolicy(), "b": swath.RandomPolicy()}
    with sampler_of(InTurns, policies, fragment_length=1, lookback=1) as sampler:
        states, results = zip(*((sampler.get_state(), contents(sampler.sample())) for _ in range(40)), strict=True)
    for step, state in enumerate(states[:-4]):
        factory = swath.WorkerFactory(InTurns, fragment_length=1, lookback=1)
        with swath.Sampler(factory, policies, generation=1) as sampler:
            assert sampler.set_state(state) is None
            np.testing.assert_equal([contents(sampler.sample()) for _ in range(4)], results[step : step + 4])


class Unseeded(InTurns):
    def begin(self, seed):
        super().begin(seed)
        self.mark = np.random.default_rng().random()


def test_a_game_that_does_not_repeat_starts_anew_and_says_so(tmp_path):
    config = small(Unseeded, 16, sampling={"envs_per_worker": 8, "fragment_length": 2})
    swath.train(config, tmp_path)
    run = swath.train(config | {"stop": {"steps": 32}}, tmp_path, resume=True)
    assert "somewhere else" in run.inexact_resume
    assert run.env_steps == 32


@pytest.mark.parametrize("policies", [{"a": {}, "default": {}}, {"a": {}, "b": {"network": {"hidden": [3]}}}])
def test_resuming_with_other_policies_is_refused(policies, tmp_path):
    swath.train(small(game(), 16, policies={"a": {}, "b": {}}), tmp_path)
    with pytest.raises(swath.InputError, match="cannot resume"):
        swath.train(small(game(), 32, policies=policies), tmp_path, resume=True)
