"""What a user passes to a run is what the run uses, and what comes back from its folder."""

import enum
from collections import OrderedDict, namedtuple
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
import pytest
from training.awkward_envs import KEPT, Goal, Plain
from training.small_runs import Stir, small, small_ppo, write_config

import swath

SEEN = []


class Noting(gymnasium.Wrapper):
    def __init__(self, env, given):
        super().__init__(env)
        SEEN.append(given)


@dataclass
class Holding:
    """A connector or a hook."""

    given: Any

    def __post_init__(self):
        SEEN.append(self.given)

    def __call__(self, x):
        return x


class Aiming(Stir):
    given: Any = None

    def start(self, setup):
        SEEN.append(self.given)
        return super().start(setup)


@dataclass
class Multiplier:
    """A learner connector that its own hook steers."""

    place: str = "learner"
    value: float = 0.0
    used: list = field(default_factory=list)

    def __call__(self, batch):
        self.used.append(self.value)
        return batch

    def after_update(self, run):
        self.value += 1


@pytest.mark.parametrize("in_a_file", [False, True])
def test_an_envs_arguments_come_back_equal_and_of_the_same_types(tmp_path, in_a_file):
    config = small({"id": "training.awkward_envs:Goal", "kwargs": KEPT}, evaluation={"episodes": 1})
    run = swath.train(write_config(tmp_path / "goal.yaml", config) if in_a_file else config, tmp_path / "run")
    resumed = swath.resume(run, 128)
    assert (run.return_mean, swath.evaluate(run).return_mean, resumed.return_mean) == (1, 1, 1)
    assert resumed.inexact_resume is None


@pytest.mark.parametrize(
    "part",
    [
        lambda: {"env": {"id": Plain, "wrappers": [{Noting: {"given": KEPT}}]}},
        lambda: {"connectors": [{Holding: {"given": KEPT}}]},
        lambda: {"connectors": [Holding(KEPT)]},
        lambda: {"hooks": [{Holding: {"given": KEPT}}]},
        lambda: {"algorithm": {"name": Aiming, "given": KEPT}},
    ],
)
def test_so_do_those_of_every_other_part(tmp_path, part):
    swath.train(small() | part(), tmp_path)
    SEEN.clear()
    swath.evaluate(tmp_path, 1)
    assert swath.resume(tmp_path, 80).inexact_resume is None
    assert {repr(each) for each in SEEN} == {repr(KEPT)}


@pytest.mark.parametrize("value", [OrderedDict(a=1), enum.IntEnum("Way", "UP").UP, [namedtuple("Cell", "x")(1)], len])
def test_what_cannot_be_stored_is_said_at_the_start_and_asked_for_again(tmp_path, caplog, value):
    env = {"id": Plain, "wrappers": [{Noting: {"given": value}}]}
    said = swath.hook("on_run_start")(lambda run: SEEN.append(caplog.text))
    swath.train(small(env), tmp_path, hooks=[said])
    assert "cannot hold env.wrappers.0" in SEEN[-1] and type(SEEN[-2]) is type(value)
    for again in (swath.evaluate, swath.resume):
        with pytest.raises(swath.InputError, match="lives only in Python"):
            again(tmp_path)
    assert swath.train(small(env, 80), tmp_path, resume=True).inexact_resume is None


def test_a_learner_connector_is_the_very_object_that_a_hook_steers(tmp_path):
    multiplier = Multiplier()
    swath.train(small_ppo(connectors=[multiplier]), tmp_path, hooks=[multiplier])
    assert multiplier.used == [0, 1, 2, 3]
    with pytest.raises(swath.InputError, match="Multiplier lives only in Python"):  # or it would come back as two
        swath.resume(tmp_path, 80, hooks=[multiplier])


def test_a_hook_that_steers_a_copy_is_refused(tmp_path):
    noise = Multiplier(place="env_to_model")
    with pytest.raises(swath.InputError, match="Multiplier is both a hook and a part that is copied"):
        swath.train(small(connectors=[noise]), tmp_path, hooks=[noise])


def test_a_metric_that_is_no_number_is_named(tmp_path):
    with pytest.raises(swath.InputError, match="the metric both must be one number"):
        swath.train(small(Goal), tmp_path, hooks=[lambda run: run.log(both=np.zeros(2))])
