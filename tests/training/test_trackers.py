"""With the real clients: MLflow's on a local database, and that of Weights & Biases offline."""

import json
import threading

import pytest

import swath
from swath.training.hooks import tracking
from swath.training.trackers import MLflow


def train(out, steps, *trackers, **options):
    config = {"env": "FrozenLake-v1", "algorithm": "q_learning", "stop": {"steps": steps}, "horizon": 256}
    config |= {"sampling": {"envs_per_worker": 1, "fragment_length": 64}, "logging": {"trackers": list(trackers)}}
    return swath.train(config, out, **options)


def test_each_line_goes_to_on_metrics_and_into_the_frame(tmp_path):
    lines = []

    def on_metrics(run, line):
        lines.append(line)

    run = train(tmp_path, 256, hooks=[on_metrics])
    assert lines == run.history
    assert run.to_frame()["env_steps"].tolist() == [64, 128, 192, 256]


def test_mlflow_gets_the_config_the_metrics_and_the_policy_and_a_resumed_run_goes_on_in_the_same(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    train("run", 128, {"mlflow": {"tracking_uri": uri, "experiment": "lakes"}})
    run, client = swath.resume("run", 256), MlflowClient(uri)
    [tracked] = client.search_runs([client.get_experiment_by_name("lakes").experiment_id])
    assert (tracked.info.status, tracked.data.params["algorithm.name"]) == ("FINISHED", "q_learning")
    assert uri not in str(tracked.data.params)
    history = client.get_metric_history(tracked.info.run_id, "episodes")
    assert [(each.step, each.value) for each in history] == [(x["env_steps"], x["episodes"]) for x in run.history]
    (tmp_path / "fetched").mkdir()
    fetched = client.download_artifacts(tracked.info.run_id, "policy.safetensors", "fetched")
    assert swath.evaluate(fetched).env_steps == 256


def test_mlflow_loses_nothing_to_an_odd_name_a_brief_failure_or_a_deleted_run(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    client, log, failures = MlflowClient(uri := f"sqlite:///{tmp_path}/mlflow.db"), MLflow.log, [ConnectionError()]

    def flaky(*arguments):
        if failures:
            raise failures.pop()
        log(*arguments)

    def steps():
        id_ = json.loads((tmp_path / "run/mlflow.json").read_text())["id"]
        return id_, sorted(each.step for each in client.get_metric_history(id_, "episodes"))

    monkeypatch.setattr(MLflow, "log", flaky)
    train("run", 128, {"mlflow": {"tracking_uri": uri}}, hooks=[lambda run: run.log({"/cost//../a/": 1})])
    assert steps()[1] == [64, 128]
    client.delete_run(steps()[0])
    swath.resume("run", 256)
    assert steps()[1] == [192, 256]


@pytest.mark.slow
def test_wandb_gets_them_too_under_one_id(tmp_path, caplog):
    train(tmp_path, 128, {"wandb": {"project": "lakes"}})
    swath.resume(tmp_path, 256)
    id_ = json.loads((tmp_path / "wandb.json").read_text())["id"]
    parts = sorted(tmp_path.glob("wandb/offline-run-*"))
    assert [each.name.split("-")[3] for each in parts] == [id_, id_]
    written = b"".join((each / f"run-{id_}.wandb").read_bytes() for each in parts)
    assert all(word in written for word in (b"lakes", b"q_learning", b"episode_return_mean", b"policy.safetensors"))
    assert "tracker" not in caplog.text


def test_a_tracker_that_fails_or_hangs_costs_one_warning(tmp_path, caplog, monkeypatch):
    assert train(tmp_path / "fails", 256, {"mlflow": {"tracking_uri": "nonsense://x"}}).env_steps == 256
    assert sum("the tracker mlflow failed" in line for line in caplog.messages) == 1
    monkeypatch.setattr(tracking, "PATIENCE", 0.1)
    monkeypatch.setattr(MLflow, "start", lambda *_: threading.Event().wait())
    assert train(tmp_path / "hangs", 256, "mlflow").env_steps == 256
    assert "has not answered" in caplog.text


@pytest.mark.parametrize(
    ("tracker", "message"), [("mlfow", "did you mean mlflow"), ({"mlflow": {"uri": ""}}, "no argument uri")]
)
def test_a_wrong_tracker_is_refused_before_training(tracker, message, tmp_path):
    with pytest.raises(swath.InputError, match=message):
        train(tmp_path / "run", 64, tracker)
    assert not (tmp_path / "run").exists()
