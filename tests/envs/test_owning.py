"""What an env is given, what it may keep inside, and how it is let go."""

import signal
import threading
from collections import Counter, defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium
import numpy as np
import pytest
from games.plays import Duel
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from parameters.dials import Tagged
from sampling.probes import sample, sampler_of
from toy_envs import CountingEnv
from training.small_runs import small

import swath
from swath import EnvError, InputError
from swath.envs.recipes import EnvRecipe

Level = namedtuple("Level", "cells")


class Eater(CountingEnv):
    """Eats its board in its first episode, which pays what the board holds."""

    def __init__(self, board=None, level=None, **rest):
        super().__init__([4])
        self.board, self.rest = level["levels"][0].cells if level else board, rest

    def step(self, action):
        reward, self.board[self.t] = self.board[self.t], 0
        observation, _, *rest = super().step(action)
        return observation, reward, *rest


class Feeder(gymnasium.Wrapper):
    def __init__(self, env, board):
        super().__init__(env)
        env.board = board


FORMS = {
    "list": lambda board: {"id": Eater, "kwargs": {"board": board}},
    "deep": lambda board: {"id": Eater, "kwargs": {"level": defaultdict(list, levels=[Level(board)])}},
    "spec": lambda board: {"id": gymnasium.envs.registration.EnvSpec("Eater-v0", Eater), "kwargs": {"board": board}},
    "partial": lambda board: partial(Eater, board),
    "wrapper": lambda board: {"id": Eater, "wrappers": [{Feeder: {"board": board}}]},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("container", [list, np.array])
def test_each_env_has_its_own_copy_of_plain_data(form, container):
    board = container([1, 1, 1, 1])
    assert sample(FORMS[form](board), episodes=3, envs_per_worker=3).returns().tolist() == [4, 4, 4]
    assert list(board) == [1, 1, 1, 1]


def test_evaluation_gets_the_arguments_as_they_were_given(tmp_path):
    run = swath.train(small(FORMS["list"]([1, 1, 1, 1]), 16, evaluation={"episodes": 1}), tmp_path)
    assert (run.evaluation.returns, run.config.env.kwargs) == ([4], {"board": [1, 1, 1, 1]})


def test_other_objects_and_read_only_arrays_are_passed_as_they_are():
    lock, prices, ring = threading.Lock(), np.broadcast_to(1.0, 9), []
    ring.extend([ring, lock, prices])
    own = swath.make_env(Eater, ring=ring).rest["ring"]
    assert own is not ring and own[0] is own and own[1] is lock and own[2] is prices


class Whitened(wrappers.NormalizeObservation): ...


def whitened():
    return wrappers.TimeLimit(Whitened(CountingEnv()), 9)


def frozen():
    env = wrappers.NormalizeObservation(CountingEnv())
    env.update_running_mean = False
    return env


MOVING = [
    ({"id": "Pendulum-v1", "wrappers": ["NormalizeObservation", "ClipAction"]}, "normalize"),
    (whitened, "normalize"),
    (lambda: wrappers.NormalizeReward(frozen()), "normalize_rewards"),
    (lambda: wrappers.NormalizeReward(whitened()), "normalize and normalize_rewards"),
    ({"id": "CartPole-v1", "vector": True, "wrappers": ["NormalizeReward"]}, "normalize_rewards"),
    (lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([CountingEnv])), "normalize"),
    (lambda: SyncVectorEnv([whitened]), "normalize"),
    pytest.param(lambda: AsyncVectorEnv([whitened], context="spawn"), "normalize", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("env", "connector"), MOVING)
def test_running_statistics_in_an_env_are_warned_of_and_refused_for_a_new_run(env, connector):
    with pytest.warns(UserWarning, match=f"not saved.* the connector {connector} in its place"):
        sampler_of(env).close()
    with pytest.raises(InputError, match=f"the connector {connector} in its place"):
        EnvRecipe.of(env).for_new_run().make()


@pytest.mark.filterwarnings("error")
def test_frozen_statistics_are_fine():
    EnvRecipe.of(frozen).for_new_run().make()


def three_whose_second(kind, close):
    """A group, and the threads in which its other envs have been closed."""
    closed = []
    group = swath.WorkerFactory(kind, envs_per_worker=3).make_envs(0)
    for index, env in enumerate(group.envs):
        env.close = close if index == 1 else lambda: closed.append(threading.current_thread())
    return group, closed


@pytest.mark.parametrize("kind", [CountingEnv, Duel])
def test_a_failing_close_is_named_and_keeps_no_other_env_open(kind):
    group, closed = three_whose_second(kind, lambda: 1 / 0)
    with pytest.raises(EnvError, match=r"\(env 1\) raised ZeroDivisionError in close\(\)"):
        group.close()
    assert closed == [threading.current_thread()] * 2


@pytest.mark.parametrize("in_thread", [False, True])
def test_a_close_that_hangs_is_named_and_given_up(in_thread, monkeypatch, caplog):
    monkeypatch.setattr("swath.envs.closing.NAMED_AFTER", 0.4)
    monkeypatch.setattr("swath.envs.closing.GIVEN_UP_AFTER", 0.8)
    answer, returned, handler = threading.Event(), [], signal.getsignal(signal.SIGALRM)
    group, closed = three_whose_second(CountingEnv, lambda: returned.append(answer.wait(20)))
    with ThreadPoolExecutor() as pool:
        pool.submit(group.close).result() if in_thread else group.close()
    assert (returned, len(closed), signal.getsignal(signal.SIGALRM)) == ([], 2, handler)
    assert "CountingEnv (env 1) hangs in close()" in caplog.text
    answer.set()


def test_an_env_is_closed_if_its_wrapper_cannot_be_made():
    closed = []
    env = type("Open", (CountingEnv,), {"close": lambda self: closed.append(self)})
    with pytest.raises(InputError, match="cannot make"):
        swath.make_env({"id": env, "wrappers": ["TimeLimit"]})
    assert len(closed) == 1


def test_each_env_has_its_own_counter():
    stock = Counter(apples=2)
    env = swath.make_env({"id": lambda tag: Tagged(tag=tag), "kwargs": {"tag": stock}})
    env.tag["apples"] -= 1
    assert (stock, env.tag) == (Counter(apples=2), Counter(apples=1))


def test_statistics_are_found_in_an_env_that_another_holds_under_any_name():
    class Holder(CountingEnv):
        def __init__(self):
            super().__init__([4])
            self._simulator = wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
            self._simulator.unwrapped.owner = self

    with pytest.raises(InputError, match="use the connector normalize"):
        swath.train(small(env=Holder))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"id": "FrozenLake-v1", "kwargs": {"is_slippery": "no"}}, "is_slippery is the text 'no'.*write false"),
        ({"id": Tagged, "kwargs": {"tag": "None"}}, "tag is the text 'None'.*write null"),
        ({"id": "CartPole-v1", "wrappers": [{"TimeAwareObservation": {"normalize_time": "Off"}}]}, "write false"),
    ],
)
def test_text_that_is_meant_as_false_or_none_is_refused_for_a_new_run(env, message):
    with pytest.raises(InputError, match=message):
        swath.train(small(env=env))
    with pytest.warns(UserWarning, match=message):
        swath.make_env(env)


@pytest.mark.filterwarnings("error")
def test_such_text_is_passed_on_where_no_boolean_is_expected():
    assert swath.make_env({"id": Tagged, "kwargs": {"tag": "off"}, "wrappers": None}).tag == "off"


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"id": "CartPole-v1", "wrappers": "FlattenObservation"}, "env.wrappers is a list"),
        ({"id": "CartPole-v1", "kwargs": [1]}, "env.kwargs is a mapping"),
        (gymnasium.Env, "Env has no observation_space"),
    ],
)
def test_a_malformed_env_is_refused_with_the_cure(env, message):
    with pytest.raises(InputError, match=message):
        swath.WorkerFactory(env).spaces()
