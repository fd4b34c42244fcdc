"""Training many runs side by side, each in a fresh process or a Ray task."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from swath.config.importing import import_parts
from swath.config.schema import Config
from swath.envs.recipes import EnvRecipe
from swath.errors import InputError, SwathError, suggest, whole_number
from swath.files import references
from swath.runs import multi_agent
from swath.runs.folder import RunFolder
from swath.studies.jobs import Job, ProcessJob, RayJob, interrupted_by_signals, run_jobs
from swath.studies.trials import Trial, variant_text
from swath.training.starting import start

log = logging.getLogger("swath")
BACKENDS = ("process", "ray")
FINISHED = ".finished"
LOG_FILE = "train.log"
MOST_JOBS = 10_000


@dataclass(frozen=True)
class Launcher:
    launch: Callable[[Job], Any]
    at_once: int
    threads: int
    out: Path
    here: Path
    """Where runs start."""

    def check(self, trials: Sequence[Trial]) -> None:
        """Build each variant once. That is done in a job, which has the devices of a run, and frees them again."""
        variants = {trial.folder.parent: (variant_text(trial.variant), trial.config, _spec(trial)) for trial in trials}
        job = Job(partial(_try_out, list(variants.values())), self.out / "check.log", self.here)
        log.info("checking %d variant%s", len(variants), "s" * (len(variants) != 1))
        with run_jobs([job], 1, self.launch) as results:
            error = next(results)[1]
        if error is None or isinstance(error, InputError):
            job.log.unlink(missing_ok=True)
        if error is not None:
            raise SwathError(f"{error}; see {job.log}") if job.log.exists() else error

    def train(
        self, trials: Iterable[Trial], is_hopeless: Callable[[Trial], bool] = lambda trial: False
    ) -> Iterator[Trial]:
        """Yields each as it ends, with its status. One is taken only when there is room for it.

        One that `is_hopeless` while it runs is stopped, and so fails.
        """
        begun: list[Trial] = []
        skipped: list[Trial] = []

        def jobs() -> Iterator[Job]:
            for trial in trials:
                if (trial.folder / FINISHED).exists():
                    trial.status = "skipped"
                    skipped.append(trial)
                    continue
                trial.folder.mkdir(parents=True, exist_ok=True)
                begun.append(trial)
                call = partial(_train, trial.config, _spec(trial), trial.folder)
                yield Job(call, trial.folder / LOG_FILE, self.here, self.threads)

        try:
            with run_jobs(jobs(), self.at_once, self.launch, lambda index: is_hopeless(begun[index])) as results:
                for index, error in results:
                    trial = begun[index]
                    trial.status, trial.error = ("finished", None) if error is None else ("failed", str(error))
                    yield trial
        except KeyboardInterrupt:
            raise KeyboardInterrupt("run the same command again to go on") from None
        yield from skipped


def require_options(backend: str, jobs: int | None) -> None:
    if backend not in BACKENDS:
        raise InputError(f"unknown backend {backend}; {suggest(backend, BACKENDS)}")
    if jobs is not None and (jobs := whole_number(jobs, "jobs", 1)) > MOST_JOBS:
        raise InputError(f"jobs is {jobs:,}, and the limit is {MOST_JOBS:,}")


def open_launcher(
    configs: Sequence[Config], backend: str, jobs: int | None, root: RunFolder, here: Path, cleanup: ExitStack
) -> Launcher:
    """For runs of these configs in the folder `root`, which is claimed until the `cleanup`."""
    cleanup.enter_context(interrupted_by_signals())
    if not root.path.exists():
        cleanup.callback(_remove_if_unused, root.path)
    root.claim()
    cleanup.callback(root.release)
    return Launcher(*_means(configs, backend, jobs and int(jobs), root.path, cleanup), root.path, here)


def _means(
    configs: Sequence[Config], backend: str, jobs: int | None, out: Path, cleanup: ExitStack
) -> tuple[Callable[[Job], Any], int, int]:
    """How to start a job, how many to run at once, and how many threads each gets."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    each = max(1 if each.sampling.backend == "local" else each.sampling.workers for each in configs)
    at_once = min(jobs or max(cores // each, 1), len(configs))
    if backend == "process":
        return ProcessJob, at_once, max(cores // at_once, 1)
    from swath.sampling.backends.cluster import connect, resource_options

    for config in {id(each.algorithm): each for each in configs}.values():
        import_parts(config)  # once for each variant, whose seeds share their sections
    ray = configs[0].sampling.ray
    connection = connect(ray.address, ray.runtime_env)
    cleanup.callback(connection.close)
    # A task that has lost the sweep would kill its run, which is saving a checkpoint and then ends by itself.
    variables = {"RAY_kill_child_processes_on_worker_exit": "0"} | connection.runtime_env["env_vars"]
    options: dict[str, Any] = {"runtime_env": {"env_vars": variables}, "num_cpus": 0}
    if not connection.private:  # then Ray decides how many fit
        if not (room := int(min(connection.room_for(needs := {"CPU": 1.0} | ray.resources), MOST_JOBS))):
            raise InputError(f"no node of the Ray cluster has the resources of one run: {needs}")
        # A run whose workers are Ray actors too joins this cluster, and must be left room for them.
        variables.setdefault("RAY_ADDRESS", connection.ray.get_runtime_context().gcs_address)
        actors = max(map(_actors_of, configs))
        at_once = jobs or (max(room // (1 + actors), 1) if actors else min(len(configs), MOST_JOBS))
        options |= resource_options(needs)
    return partial(RayJob, options=options, shared=out / ".lock"), at_once, max(int(options["num_cpus"]), 1)


def _actors_of(config: Config) -> int:
    """How many a run starts on Ray: workers, and each policy's other learners and replay shards."""
    if (sampling := config.sampling).backend != "ray":
        return 0
    shards = [
        min(getattr(own.algorithm, "shards", 0), sampling.workers) for own in multi_agent.trained(config).values()
    ]
    return sampling.workers + sum(count + config.learners - 1 for count in shards)


def _remove_if_unused(out: Path) -> None:
    if [each.name for each in out.glob("*")] == [".lock"]:
        (out / ".lock").unlink()
        out.rmdir()


def _spec(trial: Trial) -> Any:
    """A job's registry lacks the envs that a script registered."""
    return EnvRecipe.of(trial.config.env.id).source


# What jobs run


def _try_out(variants: Sequence[tuple[str, Config, Any]]) -> None:
    """Start each run and stop it before its first step. The user's hooks are made, and never called."""
    for text, config, spec in variants:
        try:
            _register(spec)
            for each in config.hooks:
                references.build(each, "hook", {})
            with tempfile.TemporaryDirectory() as folder:
                start(config.model_copy(update={"hooks": ()}), RunFolder(folder), [_StopAtOnce()], False, False)
        except SwathError as error:
            raise type(error)(f"with {text}: {error}" if text else str(error)) from error


class _StopAtOnce:
    def on_run_start(self, run: Any) -> None:
        run.stop()


def _train(config: Config, spec: Any, folder: Path) -> None:
    _register(spec)
    files = RunFolder(folder)
    start(config, files, (), files.config.exists(), False)
    (folder / FINISHED).touch()


def _register(spec: Any) -> None:
    if isinstance(spec, EnvSpec):
        gymnasium.registry.setdefault(spec.id, spec)
