"""Comparisons of run folders that are written here, so that every number is known."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest
from typer.testing import CliRunner

import swath
from swath.cli import app
from swath.files.documents import read_document
from swath.files.writing import write_document
from swath.reports.comparison import compare
from swath.reports.statistics import Estimate


def command(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)])


@pytest.fixture
def write(tmp_path):
    def write(*scores, env="Maze-v0", pace=100, extra=lambda seed, step: {}, **config):
        """A run for each score, whose return climbs to it in four lines. Returns the last one's folder."""
        for seed, score in enumerate(scores):
            folder = tmp_path / f"run-{len(list(tmp_path.iterdir())):02}"
            folder.mkdir()
            data = {"env": {"id": env}, "seed": seed, "algorithm": {"name": "ppo"}, "stop": {"steps": 400}} | config
            (folder / "config.yaml").write_text(write_document(data))
            lines = [
                {"env_steps": step, "seconds": step / pace, "episode_return_mean": score * step / 400 if step else None}
                | extra(seed, step)
                for step in range(0, 401, 100)
            ]
            (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return folder

    return write


def ppo(rate, **more):
    return {"name": "ppo", "learning_rate": rate, **more}


def test_runs_are_grouped_by_config_apart_from_the_seed_and_counted_once(write, tmp_path):
    write(1, 2, 3, 4, 100, algorithm=ppo(0.01), horizon=1)
    last = write(0, 0, 3, 3, 3, algorithm=ppo(0.001), horizon=2)
    result = compare(tmp_path, last)
    slow, fast = "ppo learning_rate=0.001", "ppo learning_rate=0.01"
    assert [(group.name, len(group.runs), group.iqm.value) for group in result.groups] == [(slow, 5, 2), (fast, 5, 3)]
    assert result.groups[0].settings == {"algorithm.learning_rate": 0.001, "horizon": 2}
    ahead, behind = result.envs[0].improvement[fast][slow], result.envs[0].improvement[slow][fast]
    assert ahead.value == pytest.approx((10 + 1.5 + 6) / 25)
    assert (behind.value, behind.low, behind.high) == pytest.approx((1 - ahead.value, 1 - ahead.high, 1 - ahead.low))
    assert (result.overall, result.warnings) == (None, [])


def test_curves_against_steps_and_time_go_on_until_the_slowest_run_ends(write, tmp_path):
    write(40, pace=100)
    write(80, pace=200, seed=1)
    curves = compare(tmp_path).groups[0].curves
    assert vars(curves["env_steps"]) == {
        "x": [100, 200, 300, 400],
        "y": [15, 30, 45, 60],
        "low": [10, 20, 30, 40],
        "high": [20, 40, 60, 80],
    }
    assert (curves["seconds"].x, curves["seconds"].y) == ([0.5, 1, 1.5, 2, 3, 4], [15, 25, 37.5, 50, 55, 60])


def test_the_score_is_the_final_evaluation_only_if_every_run_on_the_env_has_one(write, tmp_path):
    write(1, 1, extra=lambda seed, step: {"evaluation_return_mean": step + seed})
    assert compare(tmp_path).groups[0].iqm.value == 400.5
    write(1, horizon=9, extra=lambda seed, step: {"evaluation_return_mean": 7} if step == 100 else {})
    result = compare(tmp_path)
    assert (result.envs[0].metric, [group.iqm.value for group in result.groups]) == ("episode_return_mean", [1, 1])


def test_a_run_that_learns_from_a_dataset_is_judged_by_its_evaluations_and_never_by_the_data(write, tmp_path):
    cloning = {"algorithm": {"name": "bc"}, "dataset": "expert-v0"}
    write(500, extra=lambda seed, step: {"evaluation_return_mean": step / 100} if step > 200 else {}, **cloning)
    unevaluated = write(500, seed=1, **cloning)
    write(40)
    result = compare(tmp_path)
    assert [(group.name, len(group.runs), group.iqm.value) for group in result.groups] == [("bc", 1, 4), ("ppo", 1, 40)]
    curve = result.groups[0].curves["env_steps"]
    assert (curve.x, curve.y) == ([300, 400], [3, 4])
    assert f"{unevaluated} is left out" in result.warnings[0]
    assert "bc on Maze-v0 ended no episode of its own" in result.warnings[1]


def test_a_run_whose_only_result_is_its_final_evaluation_is_compared(write, tmp_path):
    def final(seed, step):
        return {"episode_return_mean": None} | ({"evaluation_return_mean": 7 + seed} if step == 400 else {})

    write(1, 1, extra=final)
    assert compare(tmp_path).groups[0].iqm.value == 7.5
    assert command(tmp_path, "--out", tmp_path / "report.html").exit_code == 0


def test_envs_are_strata_on_scales_of_their_own_whatever_their_presets(write, tmp_path):
    for env, rate, low, high in (("Small-v0", 0.1, 0, 1), ("Large-v0", 0.5, -9000, -1000)):
        write(high, high, env=env, algorithm=ppo(rate * 2), network={"memory": "gru"})
        write(low, (low + high) / 2, env=env, algorithm=ppo(rate), network={"memory": "none"})
    write(5, 5, env="Small-v0", algorithm=ppo(0.7), network={"memory": "lstm"})
    result = compare(tmp_path)
    assert result.overall.iqm == {"ppo memory=gru": Estimate(1, 1, 1), "ppo memory=none": Estimate(0.25, 0, 0.5)}
    assert result.overall.improvement["ppo memory=gru"]["ppo memory=none"].value == 1
    assert [each.iqm["ppo memory=gru"].value for each in result.envs] == [-1000, 1]
    assert "not having run on each: ppo memory=lstm" in result.warnings[-1]
    assert "scaled on each env" in command(tmp_path).stdout


def test_envs_weigh_equally_whatever_their_numbers_of_seeds(write, tmp_path):
    """Scaled, DQN scores 1 and 0.2, and PPO 0.8 and 0. Each has most of its seeds where it does worse or better."""
    for env, name, scores in [
        ("Easy-v0", "dqn", [10] * 5),
        ("Easy-v0", "ppo", [0] + [8] * 14),
        ("Hard-v0", "dqn", [2] * 14 + [10]),
        ("Hard-v0", "ppo", [0] * 5),
    ]:
        write(*scores, env=env, algorithm={"name": name})
    iqm = compare(tmp_path).overall.iqm
    assert (iqm["dqn"].value, iqm["ppo"].value) == pytest.approx(((7 * 0.2 + 9) / 16, 7 * 0.8 / 16))


def ranked(comparison):
    return {each.env: sorted(iqm.value for iqm in each.iqm.values()) for each in comparison.envs}


WALLS = {"wall": {"curriculum": [{"name": "low", "value": 1}, {"name": "high", "value": 3}]}}


def test_runs_are_ranked_only_with_those_that_ended_on_the_same_parameters(write, tmp_path):
    write(90, 10, 20, environment_parameters=WALLS, extra=lambda seed, step: {"lesson/wall": min(seed, step // 100, 1)})
    write(5, environment_parameters={"wall": 3.0, "resampling_interval": 50})
    result = compare(tmp_path)
    assert list(ranked(result).items()) == [("Maze-v0 wall=3", [5, 15]), ("Maze-v0 wall=1", [90])]
    assert result.overall is None
    assert "scored on 2 tasks" in result.warnings[0]
    assert any("ended in different lessons" in each for each in result.warnings)


def test_a_config_whose_seeds_ended_in_different_lessons_has_no_score_over_all_envs(write, tmp_path):
    for name in ("dqn", "ppo"):
        write(1, 2, env="Other-v0", algorithm={"name": name})
        write(1, 2, algorithm={"name": name}, environment_parameters=WALLS, extra=lambda seed, _: {"lesson/wall": seed})
    assert compare(tmp_path).overall is None


def test_a_training_return_from_before_the_last_lesson_is_warned_of(write, tmp_path):
    write(1, environment_parameters=WALLS, extra=lambda seed, step: {"lesson/wall": step // 400})
    assert "only just begun a lesson" in compare(tmp_path).warnings[0]


def test_a_real_run_stuck_in_its_first_lesson_is_not_ranked_against_one_that_went_on(tmp_path):
    for name, threshold in (("stuck", 1e9), ("on", -1)):
        criteria = {"measure": "reward", "threshold": threshold, "min_lesson_length": 1}
        lessons = [{"name": "short", "value": 0.4, "completion_criteria": criteria}, {"name": "long", "value": 2}]
        config = {"env": "CartPole-v1", "environment_parameters": {"length": {"curriculum": lessons}}}
        sizes = {"sampling": {"envs_per_worker": 2, "fragment_length": 64}, "evaluation": {"episodes": 1}}
        swath.train(config | sizes | {"preset": "none", "stop": {"steps": 256}}, out=tmp_path / name)
    assert list(ranked(compare(tmp_path))) == ["CartPole-v1 length=2", "CartPole-v1 length=0.4"]


def uniform(**more):
    return {"environment_parameters": {"g": {"sampler_type": "uniform", "sampler_parameters": {"min_value": 1} | more}}}


@pytest.mark.parametrize(
    ("config", "task"),
    [
        ({"env": {"kwargs": {"size": 9}}}, " kwargs.size=9"),
        ({"env": {"kwargs": {"goal": (4, 0)}}}, ' kwargs.goal="!tuple [4, 0]"'),
        ({"env": {"wrappers": ["FlattenObservation", "mine:Bonus"]}}, ' wrappers=["mine:Bonus"]'),
        ({"sampling": {"max_episode_length": 20}}, " sampling.max_episode_length=20"),
        ({"policies": {"prey": {"script": "random"}}}, " policies.prey.script=random"),
        ({"self_play": {"pool": 2}}, " self_play=true"),
        (uniform(seed=3, max_value=2), ' g={"uniform": {"max_value": 2, "min_value": 1}}'),
        ({"env": {"wrappers": [{"FrameStackObservation": {"stack_size": 4}}], "vector": True}}, ""),
        ({"env": {"kwargs": {"render_mode": "rgb_array"}}, "sampling": {"max_episode_length": None}}, ""),
        ({"hooks": [{"mine:Hook": {(0, 1): {2}, 3: np.zeros(2)}}]}, ""),
    ],
)
def test_settings_that_change_the_task_are_ranked_apart(config, task, write, tmp_path):
    write(1)
    file, env = write(2) / "config.yaml", {"id": "Maze-v0"} | config.get("env", {})
    file.write_text(write_document(read_document(file).data | config | {"env": env}))
    assert ranked(compare(tmp_path)) == ({"Maze-v0": [1], f"Maze-v0{task}": [2]} if task else {"Maze-v0": [1, 2]})
    assert json.loads(command(tmp_path, "--json", "--out", tmp_path / "a.html").stdout)["overall"] is None


@pytest.mark.parametrize(("length", "tasks"), [(99, 1), (100, 2)])
def test_a_cap_on_evaluation_is_part_of_the_task_once_episodes_reach_it(length, tasks, write, tmp_path):
    line = {"evaluation_return_mean": 1, "evaluation_length_mean": length}
    for cap in (100, 200):
        write(1, evaluation={"max_episode_length": cap}, extra=lambda seed, step: line)
    assert len(compare(tmp_path).envs) == tasks


def test_envs_that_live_only_in_python_are_warned_of(write, tmp_path):
    write(1, 2, env="<python> <lambda>")
    assert "nothing shows that its runs had the same task" in compare(tmp_path).warnings[0]


def test_links_are_followed_at_any_depth_and_each_run_counts_once(write, tmp_path, tmp_path_factory):
    last = write(1, 2, 3)
    (inner := (outer := tmp_path_factory.mktemp("links")) / "inner").mkdir()
    for name, target in {"all": tmp_path, "last": last, "loop": outer, "lost": outer / "gone"}.items():
        (inner / name).symlink_to(target)
    result = compare(outer)
    assert [run["score"] for run in result.groups[0].runs] == [1, 2, 3]
    assert result.warnings[0] == f"{inner / 'lost'} is left out, because it is a broken link"


def test_lessons_are_followed_over_time(write, tmp_path):
    write(1, 1, 1, extra=lambda seed, step: {"lesson/wall": min(step // 100 * seed // 2, 2)})
    lessons = compare(tmp_path).groups[0].lessons["wall"]
    assert (lessons.curve.low, lessons.curve.high) == ([0] * 5, [0, 1, 2, 2, 2])
    assert lessons.reached == [{"lesson": 1, "runs": 2, "env_steps": 150}, {"lesson": 2, "runs": 2, "env_steps": 300}]
    assert "wall 150 (2 of 3) 300 (2 of 3)" in " ".join(command(tmp_path).stdout.split())


def test_a_torn_last_line_is_passed_over_and_an_earlier_one_is_named(write, tmp_path):
    metrics = write(40) / "metrics.jsonl"
    metrics.write_text(metrics.read_text()[:-9])
    result = compare(tmp_path)
    assert result.groups[0].iqm == Estimate(30)
    assert "has only 300 of its 400 steps" in result.warnings[0]
    metrics.write_text("[\n" + metrics.read_text())
    assert (failed := command(tmp_path)).exit_code == 2
    assert "metrics.jsonl:1: this is not a line of metrics" in failed.stderr


def test_few_seeds_repeated_seeds_and_runs_without_episodes_are_warned_of_beside_the_json(write, tmp_path):
    write(1, 2, seed=3, horizon=float("inf"))
    write(1, 2, 3, 4, 5)
    (write(1) / "metrics.jsonl").write_text("")
    result = command(tmp_path, "--json")
    data = json.loads(result.stdout, parse_constant=pytest.fail)
    assert [len(group["runs"]) for group in data["groups"]] == [2, 5]
    for words, warning in zip(("run-07 is left out", "repeats a seed", "too few seeds"), data["warnings"], strict=True):
        assert words in warning
        assert f"warning: {warning}" in result.stderr


def test_values_that_print_alike_are_different_groups(write, tmp_path):
    for value in (1, "1", 1.0, True, "true"):
        write(5, horizon=value)
    names = [name.removeprefix("ppo horizon=") for name in compare(tmp_path).names]
    assert sorted(names) == ['"1"', '"true"', "1", "true"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "is not a folder"),
        (["empty"], "no run in or under"),
        ([".", "--out", "empty"], "cannot write empty"),
        ([".", "--out", "fig.pdf"], "name it fig.html"),
    ],
)
def test_a_wrong_path_is_bad_input(arguments, message, write, tmp_path, monkeypatch):
    write(1)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    result = command(*arguments)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert not list(tmp_path.glob("fig*"))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.texts.append(text)


def test_names_that_users_typed_stay_text_and_the_page_needs_nothing_else(write, tmp_path):
    name = 'x"><script src=a>[red]$\\frac$ $runs &amp;'
    for value in (name, "b\x1b[2J"):
        write(1, 2, env=name, horizon=value, extra=lambda seed, step: {f"lesson/{name}": 0}, **{name: value})
    write(3).rename(tmp_path / "<img>")
    result = command(tmp_path, "--out", tmp_path / "new" / "report.html")
    assert f"== {name} ==" in result.stdout
    assert "\x1b" not in result.output
    page = Page(tmp_path / "new" / "report.html")
    assert {name, f"lesson of {name}", f"ppo horizon={name}", str(tmp_path / "<img>")} <= set(page.texts)
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert page.tags.count("polyline") == 2 * 3 + 2


def test_a_list_of_folders_gets_the_cure(tmp_path):
    with pytest.raises(swath.InputError, match=r"write compare\(\*folders\)"):
        swath.compare([tmp_path])


@pytest.mark.parametrize("wrapper", ["gymnasium.wrappers.transform_observation:FlattenObservation", "RecordVideo"])
def test_a_wrapper_that_leaves_the_score_alone_leaves_the_task_alone(write, tmp_path, wrapper):
    write(1)
    plain = write(2)
    config = read_document(plain / "config.yaml").data | {"env": {"id": "Maze-v0", "wrappers": [wrapper]}}
    (plain / "config.yaml").write_text(write_document(config))
    assert [ranking.env for ranking in swath.compare(tmp_path).envs] == ["Maze-v0"]


@pytest.mark.parametrize("part", [{"wrappers": ["<python> <lambda>"]}, {"kwargs": {"level": "<python> Level"}}])
def test_a_part_of_the_task_that_lives_only_in_python_gets_a_warning(write, tmp_path, part):
    write(1, 2)
    for path in tmp_path.glob("*/config.yaml"):
        path.write_text(write_document(read_document(path).data | {"env": {"id": "Maze-v0", **part}}))
    assert "nothing shows that its runs had the same task" in swath.compare(tmp_path).warnings[0]
