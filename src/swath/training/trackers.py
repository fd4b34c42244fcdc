"""Experiment trackers, each through its makers' own client."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from swath.config.plain import flat_settings
from swath.errors import require


class MLflow:
    """Without arguments, MLflow's own environment variables and defaults hold."""

    def __init__(
        self,
        tracking_uri: str | None = None,
        experiment: str | None = None,
        name: str | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        self._mlflow = require("mlflow", extra="mlflow")
        self._uri, self._experiment, self._name, self._tags = tracking_uri, experiment, name, tags

    def start(self, earlier: str | None, folder: Path, config: dict[str, Any]) -> str:
        """Returns the tracker's id for the run, which is `earlier` if it goes on."""
        self._client = client = self._mlflow.MlflowClient(self._uri)
        if earlier is not None:
            try:
                client.update_run(earlier, status="RUNNING")
                self._id = earlier
                return earlier
            except self._mlflow.MlflowException as error:
                if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):  # gone, or deleted
                    raise
        name = self._experiment or self._mlflow.environment_variables.MLFLOW_EXPERIMENT_NAME.get() or "swath"
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
        self._id = client.create_run(experiment, run_name=self._name or folder.name, tags=self._tags).info.run_id
        settings = [self._mlflow.entities.Param(_key(key), f"{x!s:.6000}") for key, x in flat_settings(config).items()]
        client.log_batch(self._id, params=settings)
        return str(self._id)

    def log(self, steps: int, metrics: Mapping[str, float]) -> None:
        metric, now = self._mlflow.entities.Metric, int(1000 * time.time())
        self._client.log_batch(self._id, [metric(_key(name), x, now, steps) for name, x in metrics.items()])

    def finish(self, files: Sequence[Path], status: str) -> None:
        for file in filter(Path.exists, files):
            self._client.log_artifact(self._id, str(file))
        self._client.set_terminated(self._id, "KILLED" if status == "interrupted" else status.upper())


class WeightsAndBiases:
    """The arguments are those of `wandb.init`."""

    def __init__(self, **arguments: Any) -> None:
        self._wandb, self._arguments = require("wandb", extra="wandb"), arguments

    def start(self, earlier: str | None, folder: Path, config: dict[str, Any]) -> str:
        usual = {"name": folder.name, "dir": folder, "settings": {"console": "off", "quiet": True}}
        own = {"config": config, "reinit": "create_new"} | ({"id": earlier, "resume": "allow"} if earlier else {})
        self._run = self._wandb.init(**usual | self._arguments | own)
        # Its own step may never go back, as a run's does when it is resumed from an earlier checkpoint.
        self._run.define_metric("*", step_metric="env_steps")
        return str(self._run.id)

    def log(self, steps: int, metrics: Mapping[str, float]) -> None:
        self._run.log(dict(metrics))

    def finish(self, files: Sequence[Path], status: str) -> None:
        for file in filter(Path.exists, files):
            self._run.save(file, base_path=file.parent, policy="now")
        self._run.finish(exit_code=int(status != "finished"))


TRACKERS = {"mlflow": MLflow, "wandb": WeightsAndBiases}


def _key(name: str) -> str:
    """MLflow takes a name for a relative path."""
    return re.sub(r"[^\w./ -]|(^|(?<=/))[./]|/$", "_", name[:250])
