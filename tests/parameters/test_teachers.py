from collections import Counter
from functools import partial

import gymnasium
import numpy as np
import pytest
from functional.jax_envs import Count

import swath
from swath.config.teachers import in_full, make_teacher
from swath.evaluation.estimates import worst_tenth
from swath.parameters.distributions import ChoiceParameter, IntegersParameter, UniformParameter
from swath.parameters.teaching import Varied

SPREAD = {"id": "mpe/simple_spread-v4", "kwargs": {"max_cycles": 2, "continuous_actions": True}}
SMALL = {
    "framework": "torch",
    "algorithm": {"name": "ppo", "epochs": 1},
    "network": {"hidden": [4]},
    "sampling": {"workers": 2, "envs_per_worker": 2, "fragment_length": 12},
    "evaluation": {"episodes": 2},
}


class Scale(gymnasium.Env):
    """An episode is one step, which pays 1 if the weight is from 0.4 to 3, and a hundredth of the seed's last digit."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    weight, size = 1.0, 1.0

    def reset(self, *, seed=None, options=None):
        self._tip = (seed < 5) / 100 if seed is not None else 0
        return np.float32([0]), {}

    def step(self, action):
        return np.float32([0]), float(0.4 <= self.weight <= 3) + self._tip, True, False, {}


class Counting(swath.Teacher):
    """Its levels are joint draws that tell when they were chosen."""

    def __init__(self, first="weight", second="size"):
        self.names, self.seen = [first, second], 0

    def choose(self, rng, count):
        return [dict(zip(self.names, (x, self.seen + x), strict=True)) for x in 1 + rng.random(count)]

    def observe(self, episodes):
        self.seen += len(episodes)

    def metrics(self):
        return {"seen": self.seen}


class Episodes(list):
    def on_episode_end(self, run, episode):
        self.append(episode)


def train(out, steps=480, resume=False, **more):
    config = SMALL | {"env": Scale, "stop": {"steps": steps}, "horizon": 480} | more
    return swath.train(config, out, hooks=[episodes := Episodes()], resume=resume), episodes


@pytest.mark.parametrize(
    ("env", "names", "backend"),
    [
        (Scale, ("weight", "size"), "local"),
        (Scale, ("weight", "size"), "process"),
        (Count, ("pay", "observation_noise"), "local"),
        (SPREAD, ("observation_noise", "action_noise"), "local"),
    ],
)
def test_a_teacher_of_ones_own_is_obeyed_logged_and_resumed_exactly(env, names, backend, tmp_path):
    more = {"env": env, "teacher": {"name": Counting, "first": names[0], "second": names[1]}}
    more["sampling"] = SMALL["sampling"] | {"backend": backend}
    run, episodes = train(tmp_path / "whole", 192, **more)
    chosen = [round(each.parameters[names[1]] - each.parameters[names[0]]) for each in episodes]
    assert chosen == sorted(chosen)
    assert (len(set(chosen)), run.metrics["teacher/seen"]) == (4, len(episodes))
    if env is Count:
        assert [each.return_ for each in episodes] == pytest.approx([3 * each.parameters["pay"] for each in episodes])
    _, early = train(tmp_path / "parts", 96, **more)
    parts, late = train(tmp_path / "parts", 192, True, **more)
    assert parts.inexact_resume is None
    assert [(x.parameters, x.return_) for x in early + late] == [(x.parameters, x.return_) for x in episodes]


def test_adr_finds_what_the_policy_copes_with_and_the_grid_knows_it(tmp_path):
    limits = {"weight": {"uniform": [1 / 16, 16]}, "size": {"gaussian": [5, 1]}}
    teacher = {"name": "adr", "low": 0.3, "high": 0.7, "moves": 4, "episodes": 2}
    run, episodes = train(tmp_path, environment_parameters=limits, teacher=teacher)
    bounds = [[line[f"teacher/weight/{side}"] for side in ("low", "high")] for line in run.history]
    np.testing.assert_allclose(bounds[:4], [[0.5, 2], [0.25, 4], [0.5, 2], [0.25, 4]])
    assert {each.parameters["weight"] for each in episodes[:48]} == {1}
    assert len({each.parameters["size"] for each in episodes}) == len(episodes)
    grid = swath.evaluate_grid(run, {"weight": [0.2, 0.3, 3.9, 5]}, 1, env=Scale)
    assert [cell.trained for cell in grid.cells] == [False, True, True, False]


def started(given, **parameters):
    teacher = make_teacher(in_full(given))
    teacher.parameters = parameters
    teacher.start()
    return teacher


def teach(teacher, return_of, rounds):
    rng, summary = np.random.default_rng(0), partial(swath.EpisodeSummary, length=1, terminated=True, truncated=False)
    for turn in range(rounds):
        levels = teacher.choose(rng, 50)
        teacher.observe(
            [summary(f"{turn}", i, return_of(x, rng), info={}, parameters=x, lessons=()) for i, x in enumerate(levels)]
        )
    return teacher.choose(rng, 2000)


def test_adr_keeps_to_whole_numbers_choices_and_the_outer_limits():
    delays, modes = Varied(0, IntegersParameter(0, 3)), Varied(4.2, ChoiceParameter([16, 1, 4, 2]))
    teacher = started(
        {"name": "adr", "low": 0, "high": 0.5}, delay=delays, mode=modes, wind=Varied(0, UniformParameter(-1, 2))
    )
    assert teacher.choose(np.random.default_rng(0), 1) == [{"delay": 0, "mode": 4, "wind": 0}]
    levels = teach(teacher, lambda level, rng: 1, 30)
    assert ({x["delay"] for x in levels}, {x["mode"] for x in levels}) == ({0, 1, 2, 3}, {1, 2, 4, 16})
    assert (min(x["wind"] for x in levels), max(x["wind"] for x in levels)) == (-1, 2)


def test_level_replay_prefers_levels_that_are_neither_mastered_nor_hopeless():
    def return_of(level, rng):  # a tenth are won half of the time
        return float(rng.random() < [0.5, 0, 1, 0, 1, 0, 1, 0, 1, 0][level["reset_seed"] % 10])

    teacher = started({"name": "level_replay", "capacity": 200, "staleness": 0.1})
    digits = Counter(level["reset_seed"] % 10 for level in teach(teacher, return_of, 100))
    assert digits[0] > 2.5 * max(digits[each] for each in range(1, 10))
    assert teacher.metrics() == {"levels": 200}


def test_training_keeps_to_its_levels_and_evaluation_gives_the_gap_to_others(tmp_path):
    more = {"environment_parameters": {"reset_seed": {"integers": [0, 4]}}, "teacher": "level_replay"}
    run, episodes = train(tmp_path, 96, **more)
    assert {each.parameters["reset_seed"] for each in episodes} == set(range(5))
    for evaluation in (run.evaluation, swath.evaluate(run, env=Scale)):
        assert evaluation.return_mean == 1.01
        assert evaluation.details == pytest.approx({"held_out_return_mean": 1, "generalization_gap": 0.01})


class Fickle(swath.Teacher):
    def choose(self, rng, count):
        return [{"weight": 1}, {"size": 1}]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"teacher": {"name": "adr", "low": 0, "high": 1}}, "nothing to vary; give environment_parameters"),
        ({"teacher": {"name": "adr", "low": 400, "high": 200}}, "swap them"),
        ({"teacher": "adr"}, "teacher.low is missing"),
        ({"teacher": {"name": "level_replay", "capasity": 9}}, "did you mean capacity"),
        ({"teacher": {"name": "level_replay", "seeds": False}}, "nothing to vary"),
        ({"teacher": "level_reply"}, "did you mean level_replay"),
        ({"teacher": Scale}, "a subclass of swath.Teacher"),
        ({"teacher": Counting("wieght")}, "did you mean weight"),
        ({"teacher": Counting("action_delay")}, "whole number of steps"),
        ({"teacher": Fickle}, "must have the same names"),
        ({"teacher": Counting, "environment_parameters": {"size": 1, "resampling-interval": 50}}, "interval"),
    ],
)
def test_a_teacher_that_cannot_work_is_refused_before_training(more, message, tmp_path):
    with pytest.raises(swath.InputError, match=message):
        train(tmp_path / "run", **more)
    assert not (tmp_path / "run").exists()


def test_the_worst_tenth_is_of_all_cells_and_its_interval_covers_the_truth():
    assert worst_tenth([range(10), range(5, 15)]).value == 0.5
    rng = np.random.default_rng(0)
    estimates = [worst_tenth(rng.random((4, 50))) for _ in range(60)]
    assert 0.85 <= np.mean([each.low <= 0.05 <= each.high for each in estimates]) < 1


class Constant(swath.Teacher):
    def __init__(self, name="weight", value=2.0):
        self.level, self.updates = {name: value}, 0

    def choose(self, rng, count):
        return [self.level] * count

    def observe(self, episodes):
        self.updates += 1

    def metrics(self):
        return {"updates": self.updates}


def test_a_resumed_teacher_keeps_what_it_learnt_and_obeys_its_new_arguments(tmp_path):
    train(tmp_path, 96, teacher={"name": Constant, "value": 2.0})
    run, episodes = train(tmp_path, 192, resume=True, teacher={"name": Constant, "value": 7.0})
    assert {each.parameters["weight"] for each in episodes[4:]} == {7}
    assert run.metrics["teacher/updates"] == 4


class Shrinking(swath.Teacher):
    least, length = -1.0, 0.5

    def choose(self, rng, count):
        self.length -= 0.2
        return [{"length": max(self.length, type(self).least)}] * count


def test_a_run_goes_on_once_the_teacher_that_chose_a_wrong_value_is_mended(tmp_path, monkeypatch):
    with pytest.raises(swath.InputError, match=r"what the teacher chose: .*length must be above 0"):
        train(tmp_path, env="CartPole-v1", teacher=Shrinking)
    monkeypatch.setattr(Shrinking, "least", 0.1)
    assert train(tmp_path, resume=True, env="CartPole-v1", teacher=Shrinking)[0].env_steps == 480


WIDE = {name: {"uniform": [0.01, 100]} for name in ("weight", "size")}
ADR = {"name": "adr", "low": 0.3, "high": 0.7}


def test_adr_takes_up_a_parameter_that_is_added_on_resuming_and_a_grid_knows_how_far_it_got(tmp_path, caplog):
    train(tmp_path, 96, teacher=ADR, environment_parameters={"weight": WIDE["weight"]})
    run, episodes = train(tmp_path, 192, resume=True, teacher=ADR, environment_parameters=WIDE)
    assert 1 < max(each.parameters.get("size", 1) for each in episodes) < 5
    assert not swath.evaluate_grid(run, {"size": [1.0]}, 20).cells[0].trained
    assert "weight is drawn from beyond" in caplog.text
    assert swath.evaluate_grid(run, {"size": [1.0], "weight": [1.0]}).cells[0].trained


def test_levels_from_ranges_that_the_config_no_longer_has_are_not_replayed(tmp_path):
    train(tmp_path, 240, teacher="level_replay", environment_parameters={"reset_seed": {"integers": [0, 199]}})
    fewer = {"reset_seed": {"integers": [0, 9]}}
    _, episodes = train(tmp_path, resume=True, teacher="level_replay", environment_parameters=fewer)
    assert max(each.parameters["reset_seed"] for each in episodes[4:]) == 9


def test_a_teacher_may_not_choose_what_has_lessons(tmp_path):
    lessons = {"curriculum": [{"value": 1, "completion_criteria": {"threshold": 0.5}}, {"value": 5}]}
    with pytest.raises(swath.InputError, match="chooses weight, which also has lessons"):
        train(tmp_path, teacher=Constant, environment_parameters={"weight": lessons})


@pytest.mark.parametrize(("behavior", "has_moved"), [("winner", True), (None, False)])
def test_among_rivals_adr_follows_one_policy_or_says_that_it_is_stuck(behavior, has_moved, caplog):
    teacher = make_teacher(in_full(ADR | {"behavior": behavior}))
    teacher.parameters, teacher.progress = {"weight": Varied(1.0, UniformParameter(1, 9))}, 0.6
    teacher.start()
    teacher.observe(
        [
            swath.EpisodeSummary(str(game), 0, gain, 1, True, False, {}, {"weight": 1.0}, (), name, name)
            for game in range(4)
            for name, gain in (("winner", 1), ("loser", -1))
        ]
    )
    assert (teacher.metrics()["weight/high"] > 1) == has_moved == ("moved no bound" not in caplog.text)
