import pytest
from training.small_runs import Stir, small, small_ppo, weights, write_config

import swath
from swath.config.plain import to_plain
from swath.config.resolving import PRESETS, parse_assignments, resolve_config
from swath.files.documents import read_document

RECALL = "popgym-RepeatPreviousEasy-v0"
PRESET_NAMES = [(file.stem, name) for file in sorted(PRESETS.glob("*.yaml")) for name in read_document(file).data]


def test_flags_override_the_file_which_overrides_the_preset_which_overrides_the_defaults(tmp_path):
    file = write_config(tmp_path / "a.yaml", {"env": RECALL, "algorithm": {"gamma": 0.25, "epochs": 3}})
    config = resolve_config(file, parse_assignments(["algorithm.epochs=7"]))
    assert (config.algorithm.epochs, config.algorithm.gamma, config.preset) == (7, 0.25, RECALL)
    assert config.algorithm.gae_lambda == 0.5 != swath.PPO().gae_lambda
    assert config.algorithm.value_weight == swath.PPO().value_weight


@pytest.mark.parametrize("given", [{"env": "CartPole-v1", "preset": "none"}, {"env": "toy_envs:CountingEnv"}])
def test_without_a_preset_the_defaults_hold(given):
    config = resolve_config(given)
    assert (config.algorithm, config.preset, config.connectors) == (
        swath.PPO(gamma=0.995),
        "none",
        ("normalize",),
    )
    assert config.stop.steps == config.horizon == 1_000_000


def test_another_env_can_borrow_a_preset():
    config = resolve_config({"env": "toy_envs:CountingEnv", "preset": RECALL})
    assert (config.algorithm.gamma, config.network.memory) == (0.5, "lstm")


@pytest.mark.parametrize(("algorithm", "name"), PRESET_NAMES)
def test_every_preset_is_a_valid_config(algorithm, name):
    assert resolve_config({"env": name, "algorithm": algorithm, "preset": name}).preset == name


def test_a_stop_condition_of_ones_own_is_not_cut_short_by_the_presets():
    assert resolve_config({"env": "CartPole-v1", "stop": {"seconds": 600}}).stop.steps is None


def test_typed_objects_override_only_what_they_were_given():
    typed = swath.Config(env=RECALL, algorithm=swath.PPO(epochs=10), sampling={"workers": 2})
    plain = {"env": RECALL, "algorithm": {"epochs": 10}, "sampling": {"workers": 2}}
    assert resolve_config(typed) == resolve_config(plain) == resolve_config(plain | {"algorithm": swath.PPO(epochs=10)})
    assert resolve_config(typed).algorithm.gae_lambda == 0.5


def test_a_typed_object_names_the_nearest_key():
    with pytest.raises(ValueError, match="did you mean learning_rate"):
        swath.PPO(learnig_rate=0.1)


def test_an_algorithm_class_is_saved_by_its_importable_name():
    assert to_plain(resolve_config({"env": "CartPole-v1", "algorithm": Stir}))["algorithm"]["name"].endswith(":Stir")


def test_numbers_may_have_exponents_and_empty_sections_say_nothing(tmp_path):
    (file := tmp_path / "a.yaml").write_text(
        "env: CartPole-v1\nalgorithm:\n  learning_rate: 1e-4\nstop: {steps: 1e6}\nsampling:\n  # workers: 2\n"
    )
    config = resolve_config(file)
    assert (config.algorithm.learning_rate, repr(config.stop.steps)) == (0.0001, "1000000")
    assert config.sampling == resolve_config({"env": "CartPole-v1", "stop": {"steps": 1e6}}).sampling


def test_a_flag_reaches_into_a_short_form_and_replaces_a_list():
    flags = parse_assignments(["env.kwargs.g=3", "network.hidden=[4]", "algorithm.gamma = 0.5"])
    config = resolve_config({"env": "Pendulum-v1", "algorithm": "ppo", "network": {"hidden": [1, 2]}}, flags)
    assert (config.env.id, config.env.kwargs) == ("Pendulum-v1", {"g": 3})
    assert (config.network.hidden, config.algorithm.gamma) == ((4,), 0.5)


@pytest.mark.parametrize(
    ("length", "expected"),
    [({}, [1, 0.775, 0.55, 0.1]), ({"steps": 500}, [1, 0.55, 0.1, 0.1]), ({"fraction": 0.25}, [1, 0.1, 0.1, 0.1])],
)
def test_a_schedule_is_a_line_that_then_stays(length, expected):
    schedule = swath.Schedule(start=1, end=0.1, **length)
    assert [schedule.at(steps, 1000) for steps in (0, 250, 500, 2000)] == pytest.approx(expected)


def test_a_runs_own_config_repeats_it(tmp_path):
    rate = swath.Schedule(start=0.01, end=0.001)
    config = small_ppo("Pendulum-v1", algorithm={"learning_rate": rate}, connectors=[{"history": {"observations": 2}}])
    first, second = swath.train(config, tmp_path / "a"), swath.train(tmp_path / "a/config.yaml", tmp_path / "b")
    assert (first.folder / "config.yaml").read_text() == (second.folder / "config.yaml").read_text()
    assert weights(first.folder) == weights(second.folder)


def test_training_leaves_the_given_config_alone(tmp_path):
    swath.train(config := small(), tmp_path)
    assert config == small()


def test_a_whole_schedule_takes_nothing_from_the_presets():
    algorithm = {"name": "dqn", "exploration": {"start": 1, "end": 0.1}}
    assert resolve_config({"env": "CartPole-v1", "algorithm": algorithm}).algorithm.exploration.fraction == 1


def test_policies_of_the_users_own_replace_a_presets_self_play():
    game = {"env": "classic/tictactoe-v3"}
    assert resolve_config(game).self_play is not None
    assert resolve_config(game | {"policies": {"player_1": {}, "player_2": {"script": "random"}}}).self_play is None


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"algorithm": {"name": "dqn", "priority_exponent": 0.2}}, "unless prioritized"),
        ({"sampling": {"max_lag": 0, "overlap": True}}, "only to an asynchronous"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(changes, says, tmp_path):
    with pytest.raises(swath.InputError, match=says):
        swath.train({"env": "CartPole-v1", "stop": {"steps": 1}} | changes, tmp_path)
