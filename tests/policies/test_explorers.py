from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import env_of
from replay.rigs import Rig, recorder, tiny, train
from toy_envs import ConstantEnv, MaskedEnv

import swath

MANY = {"envs_per_worker": 50, "fragment_length": 80}
OFFSET = env_of(actions=spaces.Discrete(3, start=5))
BOUNDED = env_of(actions=spaces.Box(10, 30, (1,), np.float32))


def worst(choice, amount):
    return np.where(choice.outputs > -1e8, choice.outputs, np.inf).argmin(axis=1) + choice.view.action_space.start


def shows_amount(choice, amount):
    return np.full(len(choice.view), round(100 * amount))


def with_outputs(name, env, outputs, sampling=MANY, **options):
    rig = Rig(name, env, sampling=sampling, **options)
    rig.set_weights(rig.zeros() | {"actor/1/bias": np.array(outputs)})
    return rig


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"explorer": "greedy", "exploration": 1}, [0, 1, 0]),
        ({"explorer": "epsilon_greedy", "exploration": 0}, [0, 1, 0]),
        ({"explorer": "epsilon_greedy", "exploration": 0.6}, [0.2, 0.6, 0.2]),
        ({"explorer": "softmax", "exploration": 0}, [0, 1, 0]),
        ({"explorer": "softmax", "exploration": 2}, [1 / 6, 3 / 6, 2 / 6]),
        ({"explorer": "stochastic"}, [1 / 14, 9 / 14, 4 / 14]),
        ({"explorer": worst}, [1, 0, 0]),
        ({"explorer": "greedy", "learning_starts": 1}, [1 / 3] * 3),
    ],
    ids=lambda value: str(value).partition(" at 0x")[0],
)
def test_each_action_gets_its_share(options, shares):
    actions = with_outputs("DQN", OFFSET, np.log([1, 9, 4]), **options).sample().steps().actions
    np.testing.assert_allclose(np.bincount(actions - 5, minlength=3) / len(actions), shares, atol=0.035)


@pytest.mark.parametrize(
    ("options", "mean", "deviation"),
    [
        ({"explorer": "greedy"}, 25, 0),
        ({"explorer": "gaussian", "exploration": 0.1}, 25, 1),
        ({"explorer": "gaussian", "exploration": 1e4}, 20, 10),
        ({"explorer": "stochastic"}, 25, 10 * 0.75 * 0.01),
        ({"explorer": "epsilon_greedy", "exploration": 1}, 20, 20 / 12**0.5),
        ({"learning_starts": 1}, 20, 20 / 12**0.5),
        ({"learning_starts": 1, "connectors": ["rescale_actions"]}, 0, 2 / 12**0.5),
    ],
    ids=lambda value: str(value).partition(" at 0x")[0],
)
def test_continuous_actions_spread_in_the_units_of_their_bounds(options, mean, deviation):
    actions = with_outputs("SAC", BOUNDED, [np.arctanh(0.5), np.log(0.01)], **options).sample().steps().actions
    assert actions.mean() == pytest.approx(mean, abs=0.08 * deviation + 1e-4)
    assert actions.std() == pytest.approx(deviation, rel=0.06, abs=1e-4)


@pytest.mark.parametrize("source", ["observation", "info"])
@pytest.mark.parametrize(
    "options",
    [
        {"learning_starts": 1},
        {"explorer": "greedy"},
        {"explorer": "stochastic"},
        {"explorer": "epsilon_greedy", "exploration": 0.5},
        {"explorer": "persistent", "exploration": 0.5},
        {"explorer": "softmax", "exploration": 1e12},
    ],
    ids=lambda value: str(value).partition(" at 0x")[0],
)
def test_no_explorer_takes_an_illegal_action(source, options):
    env = partial(MaskedEnv, 2000, 3, source, start=5)
    steps = with_outputs("DQN", env, np.linspace(0, 1e4, 2000), {"fragment_length": 20}, **options).sample().steps()
    assert steps.action_masks[np.arange(40), steps.actions - 5].all()


@pytest.mark.parametrize(
    ("name", "env", "explorer", "message"),
    [
        ("DQN", OFFSET, "gaussian", "cannot choose from Discrete"),
        ("SAC", BOUNDED, "softmax", "cannot choose from Box"),
        ("DQN", OFFSET, "epsilon_gredy", "did you mean epsilon_greedy"),
        ("DQN", OFFSET, 0.1, "explorer"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_explorer_that_does_not_fit_is_refused(name, env, explorer, message):
    with pytest.raises(swath.InputError, match=message):
        Rig(name, env, explorer=explorer)


def amounts(out, hooks=(), algorithm=None, resume=False, **config):
    """In hundredths: the amounts in each batch, by worker."""
    batches, algorithm = [], {"explorer": shows_amount, "learning_starts": 0} | (algorithm or {})
    config = tiny("dqn", env_of(actions=spaces.Discrete(101)), algorithm=algorithm, **config)
    swath.train(config, out, hooks=[recorder(batches), *hooks], resume=resume)
    return [list(dict.fromkeys(batch.steps().actions.tolist())) for batch in batches]


def test_a_schedule_follows_the_global_step_across_a_resume(tmp_path):
    falling = {"exploration": {"start": 1, "end": 0.1, "steps": 1000}, "updates_per_step": 0.002}
    options = {"algorithm": falling, "sampling": {"workers": 2, "fragment_length": 125}}
    assert amounts(tmp_path, stop={"steps": 500}, **options) == [[100]]
    assert amounts(tmp_path, stop={"steps": 2000}, resume=True, **options) == [[55], [10], [10]]


def test_a_hook_can_lower_exploration_with_each_episode(tmp_path):
    def on_episode_end(run):
        run.set("exploration", run.settings["exploration"] - 0.1)

    assert amounts(tmp_path, [on_episode_end], {"exploration": 0.9}) == [[90], [70], [50]]


def test_workers_may_have_amounts_of_their_own(tmp_path):
    algorithm = {"exploration": {"start": 1, "end": 0, "steps": 96}, "worker_exploration": [0.2, None, 0.03]}
    found = amounts(tmp_path, algorithm=algorithm, sampling={"workers": 3}, stop={"steps": 96})
    assert found == [[20, 100, 3], [20, 50, 3]]


def test_amounts_must_be_as_many_as_workers(tmp_path):
    with pytest.raises(swath.InputError, match="2 amounts for 1 workers"):
        train(tmp_path, "dqn", ConstantEnv, algorithm={"worker_exploration": [0.1, 0.2]})


def test_warming_up_ends_at_learning_starts(tmp_path):
    found = amounts(tmp_path, algorithm={"learning_starts": 32, "exploration": 0.07})
    assert [each == [7] for each in found] == [False, False, True]


@pytest.mark.parametrize(("name", "env", "outputs"), [("DQN", OFFSET, [0, 1, 0]), ("SAC", BOUNDED, [0, -9])])
def test_persistent_random_actions_last_and_take_their_share_of_the_steps(name, env, outputs):
    sampling = {"envs_per_worker": 200, "fragment_length": 100}
    steps = with_outputs(name, env, outputs, sampling, explorer="persistent", exploration=0.3).sample().steps()
    actions = steps.actions.reshape(200, 100)
    is_random = actions != 6 if name == "DQN" else np.abs(actions - 20) > 0.01
    assert is_random.mean() == pytest.approx(0.2 if name == "DQN" else 0.3, abs=0.03)
    holds = np.arange(1, 51)
    mean_hold = np.average(holds, weights=holds**-1.5)
    repeats = (actions[:, 1:] == actions[:, :-1])[is_random[:, :-1]]
    assert repeats.mean() == pytest.approx(1 - 1 / mean_hold, abs=0.04)


def test_random_actions_keep_to_bounds_that_were_replaced():
    def make():
        env = gymnasium.make("Pendulum-v1")
        env.unwrapped.action_space.high = np.array([-1.5])
        return env

    with swath.Sampler(swath.WorkerFactory(make), swath.RandomPolicy()) as sampler:
        actions = sampler.sample().steps().actions
    assert -2 <= actions.min() < actions.max() <= -1.5
