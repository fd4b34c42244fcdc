"""Envs that draw from `np.random`, `random` or `torch`, and not from their own generator."""
# ruff: noqa: NPY002

import random

import numpy as np
import pytest
from training.awkward_envs import Dice
from training.small_runs import small, weights

import swath


def rewards(env, seed=0, backend="local"):
    """By worker."""
    with swath.Sampler(swath.WorkerFactory(env, 2, 1, 6, seed), swath.RandomPolicy(), backend) as sampler:
        return np.hstack([sampler.sample().steps().rewards.reshape(2, -1) for _ in range(2)]).tolist()


@pytest.mark.parametrize("kwargs", [{}, {"source": "random"}, {"source": "torch"}, {"reseeds": "when made"}])
def test_the_seed_repeats_a_run_and_no_two_workers_play_alike(kwargs):
    pytest.importorskip("torch")
    first, second = rewards(env := {"id": Dice, "kwargs": kwargs})
    assert [first, second] == rewards(env) != rewards(env, seed=1)
    assert not set(first) & set(second)


def test_a_module_that_seeds_as_it_is_imported_plays_alike_on_every_backend(tmp_path, monkeypatch):
    (tmp_path / "seeding.py").write_text(
        "import gymnasium, numpy\nfrom training.awkward_envs import Dice\nnumpy.random.seed(0)\n"
        "class Seeded(Dice): pass\ngymnasium.register('Seeded-v0', 'seeding:Seeded')\n"
    )
    monkeypatch.chdir(tmp_path)
    first, second = rewards("seeding:Seeded-v0", backend="process")
    assert [first, second] == rewards("seeding:Seeded-v0") and not set(first) & set(second)


def test_evaluation_does_not_rewind_training(tmp_path):
    def returns(name, **evaluation):
        seen = []
        config = small({"id": Dice, "kwargs": {"reseeds": "in reset"}}, 160, evaluation=evaluation)
        swath.train(config, tmp_path / name, hooks=[swath.hook("on_episode_end")(lambda _, x: seen.append(x.return_))])
        return seen

    evaluated = returns("evaluated", episodes=2, every=16)
    assert evaluated == returns("plain") and len(set(evaluated)) == 80


def test_the_programs_own_generators_are_left_as_they_were(tmp_path):
    np.random.seed(3)
    random.seed(3)
    swath.train(small({"id": Dice, "kwargs": {"reseeds": "in reset"}}, evaluation={"episodes": 2}), tmp_path)
    assert (np.random.random(), random.random()) == (np.random.RandomState(3).random(), random.Random(3).random())


@pytest.mark.parametrize("source", ["numpy", "random"])
def test_a_checkpoint_holds_them(tmp_path, source):
    env, odd = {"id": Dice, "kwargs": {"source": source}}, {"envs_per_worker": 1, "fragment_length": 3}
    swath.train(small(env, 9, sampling=odd), tmp_path / "halves")
    assert swath.resume(tmp_path / "halves", 18).inexact_resume is None
    assert weights(tmp_path / "halves") == weights(swath.train(small(env, 18, sampling=odd), tmp_path / "whole"))
