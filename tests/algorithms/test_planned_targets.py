"""Algorithms with a model of the env tell a time limit from an ending too. γ is 0.9 and the last value 20."""

from functools import partial

import pytest
from gymnasium import spaces
from replay.rigs import Rig
from tabular.tables import Fed, episode
from toy_envs import CountingEnv

ENDINGS = pytest.mark.parametrize(("ending", "target"), [("truncated", 19), ("terminated", 1), ("both", 1)])


@ENDINGS
def test_mbpo_bootstraps_only_at_a_time_limit(ending, target):
    env = partial(CountingEnv, (1,), ending, 1, spaces.Box(-1, 1, (1,)))
    model = {"ensemble_size": 2, "model_hidden": (4,), "model_updates_per_step": 0.125, "imagined_per_step": 1}
    rig = Rig("MBPO", env, network={"hidden": ()}, entropy_weight=0, real_share=1, updates_per_step=0.125, **model)
    weights = rig.zeros()
    weights["q/0/weight"][:, 2] = 20  # so the first observation is worth 0
    rig.set_weights(weights)
    assert rig.update()["critic_loss"] == pytest.approx(target**2)


@ENDINGS
@pytest.mark.parametrize(("name", "settings"), [("dyna_q", {}), ("dyna_q_plus", {"bonus": 1e-12})])
def test_planning_bootstraps_only_at_a_time_limit(name, settings, ending, target):
    fed = Fed(name, learning_rate=0.5, gamma=0.9, planning_steps=300, **settings)  # the real step goes only half way
    fed.table[1] = 20
    assert fed.learn(episode([0, 1], [1], ending))[0, 0] == pytest.approx(target)
