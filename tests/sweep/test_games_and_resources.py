"""Sweeps of games, and sweeps that a cluster has no room for."""

import tempfile
from pathlib import Path

import pytest

import swath
from swath.sampling.backends.cluster import on_loopback

SMALL = {
    "algorithm": "sweep.sweep_parts:Idle",
    "sampling": {"envs_per_worker": 1, "fragment_length": 10},
    "stop": {"steps": 20},
    "evaluation": {"episodes": 0},
    "logging": {"tensorboard": False},
}
GAMES = {
    "a policy for each kind of agent": {"env": "mpe/simple_speaker_listener-v4"},
    "self-play": {"env": "classic/tictactoe-v3", "self_play": True},
}
"""The run's own config spells out policies or teams that the sweep's does not."""


@pytest.mark.slow
@pytest.mark.parametrize("game", GAMES)
def test_a_finished_sweep_of_a_game_is_skipped_and_a_changed_one_refused(game, tmp_path):
    config = SMALL | GAMES[game]
    (first,) = swath.sweep(config, tmp_path, 1)
    metrics = (first.folder / "metrics.jsonl").read_text()
    (second,) = swath.sweep(config, tmp_path, 1)
    assert (first.status, second.status) == ("finished", "skipped")
    assert (second.folder / "metrics.jsonl").read_text() == metrics
    with pytest.raises(swath.InputError, match=r"learning_rate was 0\.1 and is now 0\.2"):
        swath.sweep(config, tmp_path, 1, overrides={"algorithm.learning_rate": 0.2})


@pytest.fixture(scope="module")
def two_cpus():
    import ray

    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        with on_loopback(Path(home)):
            ray.init("local", num_cpus=2, include_dashboard=False, _temp_dir=home)
        yield
        ray.shutdown()


@pytest.mark.slow
@pytest.mark.xdist_group("ray")
@pytest.mark.usefixtures("two_cpus")
@pytest.mark.parametrize("resources", [{"CPU": 3}, {"simulator": 1}], ids=["too many", "unknown"])
def test_resources_that_no_node_has_are_named_and_nothing_is_written(resources, tmp_path):
    config, needs = SMALL | {"env": "CartPole-v1"}, {"sampling.ray.resources": resources}
    with pytest.raises(swath.InputError, match=f"no node of the Ray cluster has .*{next(iter(resources))}"):
        swath.sweep(config, tmp_path / "out", 2, overrides=needs, backend="ray")
    assert not (tmp_path / "out").exists()
