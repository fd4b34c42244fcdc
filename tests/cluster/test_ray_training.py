"""Training on a Ray cluster of three nodes goes on when parts of it fail."""

import os
import signal
import time
from contextlib import suppress

import numpy as np
import pytest
from cluster.updates import assert_equals_one_learner
from sampling.probes import Probe, assert_true_transitions, eventually
from toy_envs import CountingEnv

import swath
from swath.errors import WorkerError
from swath.replay.buffer import NoWindowError
from swath.replay.shards import Shards

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray"), pytest.mark.usefixtures("cluster")]


class Placed(Probe):
    def node(self):
        import ray

        return ray.get_runtime_context().get_node_id()


def train(out, algorithm, hooks, env=CountingEnv, steps=640, **sampling):
    layout = {"backend": "ray", "workers": 2, "envs_per_worker": 2, "fragment_length": 8, "worker_class": Placed}
    config = {
        "env": env,
        "framework": "torch",
        "algorithm": algorithm,
        "network": {"hidden": [8]},
        "sampling": layout | sampling,
        "stop": {"steps": steps},
        "evaluation": {"episodes": 0},
        "logging": {"tensorboard": False},
    }
    return swath.train(config, out, hooks=hooks)


def test_impala_goes_on_after_a_kill_and_a_hang_with_bounded_lag(tmp_path, caplog):
    class Stalling(CountingEnv):
        def step(self, action):
            if (tmp_path / str(os.getpid())).exists():
                signal.pause()
            return super().step(action)

    class Faults:
        def on_run_start(self, run):
            self.pids, self.lags, self.since = run.sampler.call("pid"), [], set()

        def after_sampling(self, run, batch):
            assert_true_transitions(batch)
            self.lags.append(run.sampler.version - batch.steps()["versions"].min())
            if run.iterations == 3:
                os.kill(self.pids[0], signal.SIGKILL)
                (tmp_path / str(self.pids[1])).touch()
            if run.sampler.restarts == 2:
                self.since.add(batch.chunks.env[0] // 2)
            if len(self.since) == 2:
                run.stop("both work again")

    run = train(tmp_path / "run", "impala", [faults := Faults()], Stalling, 100_000, timeout=2, max_lag=3)
    assert run.stop_reason == "both work again" and max(faults.lags) <= 3
    assert "ActorDiedError" in caplog.text and "has hung" in caplog.text


def test_apex_loses_only_the_data_of_a_killed_shard(tmp_path):
    import ray

    class KillShard:
        def sizes(self, run):
            shards = [each.call.options(max_task_retries=-1) for each in run.trainer.replay.actors]
            return ray.get([each.remote("__len__") for each in shards], timeout=120)

        def after_update(self, run, metrics):
            if not hasattr(self, "before") and min(self.sizes(run)) >= 160:
                self.before = self.sizes(run)
                os.kill(ray.get(run.trainer.replay.actors[0].__ray_call__.remote(lambda _: os.getpid())), 9)
                self.after = self.sizes(run)
            elif metrics["shard_restarts"] and metrics["gradient_steps"] and self.sizes(run)[0] >= 64:
                run.stop("it is filling again")

    algorithm = {"name": "apex", "learning_starts": 64, "batch_size": 8, "updates_per_step": 0.125, "buffer_size": 1e4}
    run = train(tmp_path, algorithm, [hook := KillShard()], steps=100_000)
    assert run.stop_reason == "it is filling again" and run.sampler.restarts == 0
    assert hook.after[0] <= 32 and hook.after[1] >= hook.before[1] >= 160  # a fragment or two was under way


def test_apex_keeps_steps_when_it_leaves_the_cluster_and_comes_back(tmp_path):
    train(tmp_path, {"name": "apex", "learning_starts": 10_000, "buffer_size": 1e4}, [], steps=256)
    config, sizes = tmp_path / "config.yaml", []
    for old, new, reason in (("ray", "local", "was 2, and is 1"), ("local", "ray", "was 1, and is 2")):
        config.write_text(config.read_text().replace(f"backend: {old}", f"backend: {new}"))
        look = swath.hook("on_run_start")(lambda run: sizes.append(run.trainer.replay.sample(1).indices.size))
        assert f"replay shards {reason}" in swath.resume(tmp_path, 512 * (len(sizes) + 1), hooks=[look]).inexact_resume
    assert sizes == [1, 1]


def test_shards_hold_a_cpu_and_their_memory_and_so_keep_off_a_head_with_no_cpus(cluster, tmp_path):
    import ray

    class Look:
        def on_run_start(self, run):
            def holding(_):
                context = ray.get_runtime_context()
                return context.get_node_id(), context.get_assigned_resources()

            self.found = ray.get([each.__ray_call__.remote(holding) for each in run.trainer.replay.actors])

        def after_update(self, run, metrics):
            self.sizes = ray.get(
                [each.__ray_call__.remote(lambda shard: shard.buffer.nbytes) for each in run.trainer.replay.actors]
            )

    train(tmp_path, {"name": "apex", "buffer_size": 1e6}, [hook := Look()], steps=128)
    for (node, held), size in zip(hook.found, hook.sizes, strict=True):
        assert node != cluster.head_node.node_id and held["CPU"] == 1
        assert held["memory"] == pytest.approx(size, rel=0.2)
    assert eventually(lambda: ray.available_resources().get("CPU") == 4)


def test_shards_that_do_not_fit_are_refused_and_hold_nothing(tmp_path, monkeypatch):
    import ray

    monkeypatch.setattr("swath.replay.shards.PATIENCE_SECONDS", 1)
    with pytest.raises(swath.InputError, match=r"a replay shard: .* needs 1 CPU, .* memory .* lower shards") as kept:
        train(tmp_path, {"name": "apex", "shards": 5}, [], workers=5)
    assert kept.traceback and eventually(lambda: ray.available_resources().get("CPU") == 4)


def test_a_lost_shard_that_has_no_room_holds_up_no_checkpoint_and_is_given_up(cluster, monkeypatch):
    monkeypatch.setattr("swath.replay.shards.PATIENCE_SECONDS", 1)
    monkeypatch.setattr("swath.replay.shards.ABSENCE_SECONDS", 2)
    shards = Shards(4, 64, 1.0, 0, {})
    try:
        shards.require_room({"rewards": np.zeros(1)})
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
        with pytest.raises(WorkerError, match="no room to restart it"):
            for _ in range(600):
                with suppress(NoWindowError):
                    shards.sample(1)
                time.sleep(0.1)
        assert [each is None for each in shards.get_state()["shards"]].count(True) == 2
    finally:
        shards.close()
        cluster.add_node(num_cpus=2, resources={"simulator": 1})


def test_learners_on_other_nodes_update_as_one_would():
    assert_equals_one_learner("ppo", "torch", 2, cluster={})


def test_ppo_goes_on_after_a_node_is_removed(cluster, tmp_path):
    import ray

    class RemoveNode:
        def after_sampling(self, run, batch):
            assert_true_transitions(batch)
            if run.iterations == 2:
                self.before = run.sampler.call("node")
                (node,) = [each for each in cluster.worker_nodes if each.node_id == self.before[0]]
                cluster.remove_node(node, allow_graceful=False)

        def on_run_end(self, run):
            self.after = run.sampler.call("node")

    run = train(tmp_path, {"name": "ppo", "epochs": 1}, [hook := RemoveNode()])
    assert run.env_steps == 640 and run.sampler.restarts >= hook.before.count(hook.before[0])
    assert hook.before[0] not in hook.after
    cluster.add_node(num_cpus=2, resources={"simulator": 1})
    assert eventually(lambda: ray.available_resources().get("CPU") == 4)
