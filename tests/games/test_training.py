import json

import numpy as np
import pytest
from games.plays import Duel, game
from parameters.dials import lessons
from training.small_runs import metrics, small, small_ppo
from typer.testing import CliRunner

import swath
from swath.cli import app
from swath.config.resolving import resolve_config

DQN = {"name": "dqn", "learning_starts": 8, "batch_size": 4, "buffer_size": 100}


def train(config, out):
    """The run, and the batches by policy of each of its updates."""
    seen = []
    return swath.train(config, out, hooks=[swath.hook("after_sampling")(lambda run: seen.append(run.batches))]), seen


def cast_of(batches):
    return {name: set(batch.chunks.agent_id) for name, batch in batches.items()}


@pytest.fixture(scope="module")
def versus(tmp_path_factory):
    policies = {"a": {}, "b": {"algorithm": DQN, "network": {"hidden": [5]}}}
    config = small_ppo(game(b_sees=2), 32, policies=policies, evaluation={"episodes": 2})
    return swath.train(config, tmp_path_factory.mktemp("versus"))


@pytest.mark.parametrize(
    ("env", "changes", "cast"),
    [
        (game(), {}, {"default": {"a_0", "b_1"}}),
        (game(b_sees=2), {}, {"a": {"a_0"}, "b": {"b_1"}}),
        (game(), {"policies": {"x": {"agents": "?_1"}, "y": {"agents": ["*"]}}}, {"x": {"b_1"}, "y": {"a_0"}}),
        (game(), {"policies": {"default": {}, "b": {}}}, {"default": {"a_0"}, "b": {"b_1"}}),
        (
            game(),
            {"policies": {"a": {"agents": "b_1"}, "b": {}}, "policy_for": "games.plays:by_letter"},
            {"a": {"a_0"}, "b": {"b_1"}},
        ),
    ],
    ids=["shared", "split by spaces", "patterns", "default takes the rest", "function"],
)
def test_agents_are_given_their_policies_in_training_and_in_the_saved_run(env, changes, cast, tmp_path):
    run, seen = train(small(env, 16, **changes), tmp_path)
    assert (cast_of(seen[0]), run.env_steps) == (cast, 16)
    details = swath.evaluate(tmp_path, 1).details
    assert {name.split("/")[0]: x < 0 for name, x in details.items()} == {
        name: agents == {"b_1"} for name, agents in cast.items() if len(cast) > 1
    }


def test_each_policy_has_its_own_algorithm_and_metrics(versus):
    line = metrics(versus.folder)[-1]
    assert {"a/policy_loss", "b/q_mean"} <= line.keys()
    assert not {"b/policy_loss", "a/q_mean"} & line.keys()
    assert 0 <= line["a/episode_return_mean"] <= 6
    assert -30 <= line["b/episode_return_mean"] <= -24
    assert line["episode_return_mean"] == pytest.approx(np.mean([line[f"{x}/episode_return_mean"] for x in "ab"]))


def test_the_saved_policies_earn_what_evaluation_and_swath_eval_report(versus):
    env, returns = Duel(b_sees=2), {"a": 0, "b": 0}
    players = {name: swath.load_policy(versus.folder, name).player() for name in returns}
    observations, _ = env.reset()
    while env.agents:
        observations, rewards, *_ = env.step({x: players[x[0]].act(observations[x]) for x in env.agents})
        returns = {agent[0]: returns[agent[0]] + reward for agent, reward in rewards.items()}
    expected = {f"{name}/return_mean": x for name, x in returns.items()} | {"return_mean": sum(returns.values()) / 2}
    printed = json.loads(CliRunner().invoke(app, ["eval", str(versus.folder), "--json"], catch_exceptions=False).stdout)
    assert {key: printed[key] for key in expected} == expected
    assert {key: versus.metrics[f"evaluation_{key}"] for key in expected} == expected
    assert printed["lengths"] == [3, 3]
    with pytest.raises(swath.InputError, match="name one of a, b"):
        swath.load_policy(versus.folder)


def test_a_frozen_policy_plays_as_it_was_saved(versus, tmp_path):
    policies = {"a": {}, "b": {"frozen": versus.folder}}
    run, seen = train(small(game(b_sees=2), 32, policies=policies), tmp_path)
    player, steps = swath.load_policy(versus.folder, "b").player(), seen[-1]["b"].steps()
    assert steps.actions.tolist() == [player.act(observation) for observation in steps.observations]
    assert list(run.trainees) == ["a"]
    assert swath.evaluate(tmp_path, 1).return_mean >= 0  # only what was trained counts


@pytest.mark.parametrize(("script", "actions"), [("games.plays:always_two", {2}), ("random", {0, 1, 2})])
def test_a_script_plays_and_its_returns_do_not_count(script, actions, tmp_path):
    run, seen = train(small(game(), policies={"a": {}, "b": {"script": script}}), tmp_path)
    assert {action for batches in seen for action in batches["b"].steps().actions} == actions
    assert run.return_mean >= 0


def test_a_script_may_take_the_mask(tmp_path):
    policies = {"default": {}, "player_2": {"script": lambda observation, mask: mask.argmax()}}
    _, seen = train(small_ppo("classic/tictactoe-v3", 16, policies=policies), tmp_path)
    steps = seen[0]["player_2"].steps()
    assert steps.actions.tolist() == steps.observations["action_mask"].argmax(axis=1).tolist()


def test_only_the_critic_reads_the_state_so_the_player_needs_none(tmp_path):
    run, seen = train(small_ppo(game(), 16, network={"critic_only": ["state"]}, evaluation={"episodes": 1}), tmp_path)
    batch, learner = seen[0]["default"], run.trainer.learner
    own = batch.columns["observations"]
    other = batch.with_columns(observations=own | {"state": own["state"][::-1].copy()})
    for part, same in (("outputs", True), ("values", False)):
        one, two = (learner.predict(lambda m, x, p=part: getattr(m(x), p), learner.load(x)) for x in (batch, other))
        assert np.array_equal(one, two) == same
    player = swath.load_policy(tmp_path).player()
    assert run.evaluation.return_mean == sum(player.act(np.array([t], np.float32)) - 5 for t in range(3))


@pytest.mark.parametrize(("behavior", "stakes"), [("a", {0, 50}), ("b", {0})])
def test_a_curriculum_follows_the_policy_that_it_names(behavior, stakes, tmp_path):
    parameters = {"stake": lessons(0, 50, behavior=behavior, threshold=-1, min_lesson_length=2)}
    _, seen = train(small(game(b_sees=2), 48, environment_parameters=parameters), tmp_path)
    episodes = [episode for batches in seen for episode in batches["a"].finished()]
    assert {episode.parameters["stake"] for episode in episodes} == stakes
    assert all(0 <= episode.return_ - 3 * episode.parameters["stake"] <= 6 for episode in episodes)


def test_a_curriculum_for_an_unknown_policy_is_refused(tmp_path):
    parameters = {"stake": lessons(0, 50, behavior="bb")}
    with pytest.raises(swath.InputError, match="names the behavior bb; did you mean b"):
        swath.train(small(game(b_sees=2), environment_parameters=parameters), tmp_path)


def test_the_agents_of_a_game_share_its_draw_of_a_parameter(tmp_path):
    _, seen = train(small(game(), 16, environment_parameters={"stake": {"uniform": [1, 2]}}), tmp_path)
    draws = {(episode.id_, episode.parameters["stake"]) for episode in seen[0]["default"].finished()}
    assert len(draws) == len({id_ for id_, _ in draws}) == len({stake for _, stake in draws}) == 4


@pytest.mark.parametrize(
    ("env", "cast"),
    [
        ("mpe/simple_spread-v4", {"default": {"agent_0", "agent_1", "agent_2"}}),
        ("mpe2.simple_speaker_listener_v4", {"speaker": {"speaker_0"}, "listener": {"listener_0"}}),
        ("mpe2.simple_spread_v4:env", {"default": {"agent_0", "agent_1", "agent_2"}}),
        ("butterfly/knights_archers_zombies-v11", {"default": {"archer_0", "archer_1", "knight_0", "knight_1"}}),
    ],
)
def test_pettingzoo_games_train(env, cast, tmp_path):
    network = {"critic_only": ["state"]} if "spread" in env else {}
    sampling = {"max_episode_length": 6}
    run, seen = train(small_ppo(env, 16, {"epochs": 1}, sampling=sampling, network=network), tmp_path)
    assert cast_of(seen[0]) == cast
    assert run.episodes == 2 * sum(map(len, cast.values()))
    assert all(np.isfinite(x) for key, x in run.metrics.items() if "loss" in key)


@pytest.mark.parametrize("algorithm", [{"name": "ppo", "epochs": 1}, DQN], ids=["ppo", "dqn"])
def test_tic_tac_toe_has_no_illegal_move(algorithm, tmp_path):
    changes = {"framework": "torch", "self_play": True, "evaluation": {"episodes": 4}}
    run, seen = train(small("classic/tictactoe-v3", algorithm=algorithm, **changes), tmp_path)
    for steps in (batch.steps() for batches in seen for batch in batches.values()):
        assert steps.observations["action_mask"][np.arange(len(steps)), steps.actions].all()
    assert not any(episode.truncated for episode in run.evaluation.episodes)  # as an illegal move would
    assert sum(run.metrics[f"evaluation_{name}_rate"] for name in ("win", "draw", "loss")) == 1


def test_listed_policies_get_the_default_network_where_nothing_names_one():
    config = resolve_config({"env": game(), "policies": {"a": {}, "b": {"algorithm": "impala"}}})
    alone = resolve_config({"env": game(), "algorithm": "impala"})
    assert [each.network for each in config.policies.values()] == [config.network, alone.network]
