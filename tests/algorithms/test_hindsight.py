import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from replay.rigs import recorder, train
from training.small_runs import weights

import swath
from examples.goal_envs import BitFlipping, Crane
from swath.config.resolving import resolve_config

PIT = -2


class Walk(gymnasium.Env):
    """Steps along a line for at most 7 steps, and falls into a pit. `observation` names the episode and the time."""

    def __init__(self, ends_at_goal=True, origin=0.0):
        place = spaces.Box(origin - 9, origin + 9, (1,), np.float64)
        name = spaces.Box(0, 2**20, (2,))
        self.observation_space = spaces.Dict({"observation": name, "achieved_goal": place, "desired_goal": place})
        self.action_space, self.ends_at_goal, self.origin = spaces.Discrete(3, start=-1), ends_at_goal, origin

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.name, self.t, self.x = self.np_random.integers(2**20), 0, 0
        return self.observe(), {}

    def step(self, action):
        self.x, self.t = self.x + int(action), self.t + 1
        terminated = self.x == PIT or (self.ends_at_goal and self.x == 2)
        return self.observe(), 5.0 if self.x == 2 else -1.0, terminated, self.t == 7 and not terminated, {}

    def observe(self):
        goals = {"achieved_goal": np.array([self.origin + self.x]), "desired_goal": np.array([self.origin + 2])}
        return goals | {"observation": np.float32([self.name, self.t])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.where((achieved_goal == desired_goal).all(axis=-1), 5.0, -1.0)


class SaysForBatches(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1) & self.ends_at_goal


class SaysForOne(Walk):
    """Given a batch, this gives one answer for all of it."""

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(np.linalg.norm(achieved_goal - desired_goal) < 0.5) and self.ends_at_goal


class NeverSays(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return False


class Dense(Walk):
    """Pays less the further it is from its goal, and ends near it."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, -abs(1.75 - self.x), *rest

    def observe(self):
        return super().observe() | {"desired_goal": np.array([1.75])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal)[:, 0]


class Masked(Walk):
    def action_masks(self):
        return np.array([self.x > 0, True, True])

    def step(self, action):
        assert self.action_masks()[action + 1]
        return super().step(action)


def drawn_in(out, env, connectors=(), **algorithm):
    """The windows of a run's later updates, and the places of each of its episodes by name."""
    drawn, batches, paths = [], [], {}

    @swath.connector(place="replay")
    def watch(windows):
        drawn.append(windows)
        return windows

    algorithm = {"hindsight": True, "buffer_size": 45, "batch_size": 16, "exploration": 1} | algorithm
    algorithm |= {"explorer": "epsilon_greedy"}
    config = {"algorithm": algorithm, "connectors": [*connectors, watch], "stop": {"steps": 320}}
    run = train(out, "dqn", env, [recorder(batches)], **config)
    for batch in batches:
        seen = batch.columns["observations"]
        for (name, t), (x,) in zip(seen["observation"].tolist(), seen["achieved_goal"].tolist(), strict=True):
            paths.setdefault(name, {})[t] = x
    return drawn[len(drawn) // 2 :], paths, run


@pytest.mark.parametrize("ends_at_goal", [True, False])
@pytest.mark.parametrize("kind", [Walk, SaysForBatches, SaysForOne])
def test_a_relabelled_window_is_what_the_env_would_have_given_for_a_goal_that_came_later(tmp_path, kind, ends_at_goal):
    history = {"history": {"observations": 3, "rewards": 2}}
    env = {"id": kind, "kwargs": {"ends_at_goal": ends_at_goal}}
    drawn, paths, _ = drawn_in(tmp_path, env, [history, {"scale_rewards": {"factor": 0.5}}], n_step=3)
    cases = set()
    for windows in drawn:
        seen, (_, returns, discounts, later) = windows.columns["observations"], swath.n_step(windows, 3, 0.5)
        for index, row in enumerate(windows.rows[:, 0]):
            (name, t), (goal,) = seen["observation"][row], seen["desired_goal"][row]
            path, reach = paths[name], int(later.rows[index, 0] - row)
            assert goal == 2 or goal in [x for time, x in path.items() if time > t]
            assert (seen["desired_goal"][row - 2 : row + reach + 1] == goal).all()
            for back in range(1, min(int(t), 2) + 1):
                assert windows.columns["raw_rewards"][row - back] == (5 if path[t - back + 1] == goal else -1)

            places = [path[t + 1 + step] for step in range(reach)]
            ends = [x == PIT or (ends_at_goal and x == goal) for x in places]
            assert not any(ends[:-1])
            assert returns[index, 0] == sum(0.5**i * (2.5 if x == goal else -0.5) for i, x in enumerate(places))
            assert discounts[index, 0] == (0 if ends[-1] else 0.5**reach)
            cases.add((goal == 2, places[-1] == goal, places[-1] == 2, places[-1] == PIT))
    # Among them: a new goal reached, a fall on the way, and the old goal passed on the way to another.
    assert cases >= {(False, True, False, False), (True, False, False, True)}
    assert ends_at_goal or (False, False, True, False) in cases


@pytest.mark.parametrize("kind", [NeverSays, Dense, Masked])
def test_where_the_env_does_not_say_episodes_end_at_a_new_goal_as_real_ones_did_at_theirs(tmp_path, kind):
    for windows in drawn_in(tmp_path, kind)[0]:
        reached, goal = windows.next_observations["achieved_goal"], windows.observations["desired_goal"]
        np.testing.assert_array_equal(windows.terminated, ((abs(reached - goal) < 0.5) | (reached == PIT))[..., 0])


@pytest.mark.parametrize("name", ["dqn", "apex", "sac", "td3", "crossq", "iql"])
def test_hindsight_has_one_step_returns_and_a_shorter_horizon_by_default(name):
    algorithm = resolve_config({"env": Crane, "algorithm": {"name": name, "hindsight": True}}).algorithm
    assert (algorithm.n_step, algorithm.gamma) == (1, 0.95)


def test_replay_keeps_the_real_goals_and_a_share_of_the_windows_does(tmp_path):
    drawn, _, run = drawn_in(tmp_path, SaysForBatches, hindsight={"share": 0.25, "reach": 1}, batch_size=64)
    assert (run.trainer.replay.get("observations", run.trainer.replay.indices)["desired_goal"] == 2).all()
    goals = np.concatenate([each.observations["desired_goal"][:, 0, 0] for each in drawn])
    reached = np.concatenate([each.next_observations["achieved_goal"][:, 0, 0] for each in drawn])
    assert ((goals == 2) | (goals == reached)).all()
    assert np.mean(goals[reached != 2] != 2) == pytest.approx(0.25, abs=0.05)


def test_a_goal_far_from_zero_reaches_the_network_and_the_statistics_have_seen_such_goals(tmp_path):
    drawn, _, run = drawn_in(tmp_path, {"id": Walk, "kwargs": {"origin": 1e6}}, ["normalize"])
    inputs = swath.BoundModel(run.policy.model, run.policy.weights)(drawn[-1]).inputs["desired_goal"]
    inputs, goals = inputs[drawn[-1].mask, 0], drawn[-1].observations["desired_goal"][drawn[-1].mask, 0] - 1e6
    assert np.corrcoef(inputs, goals)[0, 1] > 0.999
    assert np.abs(inputs).max() < 4  # the real goal never varies


@pytest.mark.parametrize("device", [None, "torch"])
def test_every_later_observation_that_is_stored_is_as_likely_a_future(device):
    replay = swath.ReplayBuffer(20, seed=0, device=device)
    factory = swath.WorkerFactory(lambda: Walk(False), envs_per_worker=3, fragment_length=2)
    with swath.Sampler(factory, swath.RandomPolicy()) as sampler:
        for _ in range(6):
            replay.add(sampler.sample())
    stored = replay.get("observations", replay.indices)["observation"]
    windows = replay.sample(40_000, future=("observation", 4))
    now, future = (np.asarray(x)[:, 0] for x in (windows.observations["observation"], windows["future"]))
    assert (now[:, 0] == future[:, 0]).all()
    for name, t in stored:
        count = min(int(stored[stored[:, 0] == name, 1].max() + 1 - t), 4)
        distances = (future[:, 1] - t)[(now == (name, t)).all(axis=1)].astype(int)
        np.testing.assert_allclose(np.bincount(distances) / len(distances), [0] + [1 / count] * count, atol=0.04)


MODEL = {"ensemble_size": 2, "model_hidden": [4], "model_updates_per_step": 0.25, "imagined_per_step": 2}
RUNS = {
    "dqn": ("dqn", {"prioritized": True, "replay_on_device": True}, {"network": {"memory": "gru"}}),
    "iql": ("iql", {}, {}),
    "sac": ("sac", {"buffer_size": 40}, {}),
    "td3": ("td3", {}, {"connectors": ["normalize", "history"]}),
    "crossq": ("crossq", {}, {}),
    "mbpo": ("mbpo", MODEL, {}),
}


@pytest.mark.parametrize("case", RUNS)
def test_a_run_with_hindsight_resumes_exactly_and_differs_from_one_without(tmp_path, case):
    name, algorithm, config = RUNS[case]
    env = Walk if name == "dqn" else Crane
    for out, steps, share in ("resumed", 48, 0.8), ("straight", 96, 0.8), ("without", 96, 0):
        settings = algorithm | {"hindsight": {"share": share}}
        train(tmp_path / out, name, env, algorithm=settings, horizon=96, stop={"steps": steps}, **config)
    swath.train(tmp_path / "resumed" / "config.yaml", tmp_path / "resumed", resume=True)
    swath.resume(tmp_path / "resumed", 96)
    assert weights(tmp_path / "resumed") == weights(tmp_path / "straight") != weights(tmp_path / "without")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "apex"])
def test_hindsight_learns_to_flip_bits_where_the_same_run_without_it_does_not(tmp_path, name):
    env, scores = {"id": BitFlipping, "kwargs": {"bits": 12}}, []
    for hindsight in True, False:
        algorithm = {"name": name, "hindsight": hindsight, "updates_per_step": 0.25, "batch_size": 128}
        config = {"env": env, "algorithm": algorithm, "stop": {"steps": 12_000}, "evaluation": {"episodes": 50}}
        scores.append(swath.train(config, tmp_path / str(hindsight)).evaluation.return_mean)
    assert scores[0] > -6.5  # the best policy flips 6 bits on average, and the last flip is free
    assert scores[1] < -10


def with_goals(achieved, desired):
    space = spaces.Dict({"achieved_goal": achieved, "desired_goal": desired})
    return gymnasium.wrappers.TransformObservation(Walk(), lambda _: dict.fromkeys(space, 0), space)


def changed(**methods):
    return type("Changed", (Walk,), methods)


@pytest.mark.parametrize(
    ("env", "connectors", "says"),
    [
        ("CartPole-v1", [], "needs a goal env"),
        (changed(compute_reward=None), [], "needs the env to have compute_reward"),
        (changed(compute_reward=lambda _, a, b, info: -1.0), [], "one finite reward for each"),
        (changed(compute_reward=lambda _, a, b, info: info["cost"]), [], "KeyError: 'cost'"),
        (changed(compute_terminated=lambda _, a, b, info: info["fell"]), [], "compute_terminated.*KeyError"),
        (changed(compute_terminated=lambda _, a, b, info: True), [], "and one went on"),
        (lambda: with_goals(spaces.Discrete(6), spaces.Discrete(2)), [], "to be alike"),
        (lambda: gymnasium.wrappers.TransformReward(Walk(), lambda r: 2 * r), [], "gave -1 where a step gave -2"),
        (Walk, [swath.connector(place="learner")(lambda batch: batch)], 'give it place="replay"'),
    ],
)
def test_an_env_that_lacks_what_hindsight_needs_is_refused_before_anything_is_written(tmp_path, env, connectors, says):
    with pytest.raises(swath.InputError, match=says):
        train(tmp_path / "run", "dqn", env, algorithm={"hindsight": True}, connectors=connectors)
    assert not (tmp_path / "run").exists()


def test_rewards_that_depart_from_the_rule_only_later_stop_the_run(tmp_path):
    class Tiring(Walk):
        steps = 0

        def step(self, action):
            self.steps += 1
            observation, reward, *rest = super().step(action)
            return observation, reward - (self.steps > 40), *rest

    with pytest.raises(swath.InputError, match="where a step gave"):
        train(tmp_path, "dqn", Tiring, algorithm={"hindsight": True}, stop={"steps": 160})
