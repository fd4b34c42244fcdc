"""`sweep`: every seed of every variant of a config, in parallel, and only those not yet finished."""

import logging
import os
import signal
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from swath.envs.recipes import EnvRecipe
from swath.errors import InputError, SwathError, suggest, whole_number
from swath.files import references
from swath.training.config import Config
from swath.training.folder import RunFolder
from swath.training.jobs import Job, ProcessJob, RayJob, run_jobs
from swath.training.resolving import ConfigSource
from swath.training.starting import start
from swath.training.trials import Trial, plan_trials, require_unchanged, variant_text

log = logging.getLogger("swath")
BACKENDS = ("process", "ray")
FINISHED = ".finished"
LOG_FILE = "train.log"


def sweep(
    config: ConfigSource,
    out: str | os.PathLike[str],
    seeds: int,
    vary: Mapping[str, Sequence[Any]] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    backend: str = "process",
) -> list[Trial]:
    """Train `seeds` seeds, counting up from the config's, of each combination of `{dotted.key: values}`.

    Nothing trains until every variant has been built once. A run that fails does not stop the others: see
    each trial's `status`. Ctrl-C and SIGTERM let the runs save checkpoints, and then raise `KeyboardInterrupt`.
    """
    if backend not in BACKENDS:
        raise InputError(f"unknown backend {backend}; {suggest(backend, BACKENDS)}")
    root = RunFolder(Path(out).expanduser().absolute())
    trials = plan_trials(config, root.path, whole_number(seeds, "seeds", 1), vary or {}, overrides or {})
    jobs = None if jobs is None else whole_number(jobs, "jobs", 1)
    root.require_unused()
    require_unchanged(trials, root.path)
    for trial in trials:
        if (trial.folder / FINISHED).exists():
            trial.status = "skipped"
    if waiting := [trial for trial in trials if trial.status == "waiting"]:
        with ExitStack() as cleanup:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):  # a shell starts a background job with SIGINT ignored
                    before = signal.signal(number, signal.default_int_handler)
                    cleanup.callback(signal.signal, number, before or signal.SIG_DFL)
            if not root.path.exists():
                cleanup.callback(_remove_if_unused, root.path)
            root.claim()
            cleanup.callback(root.release)
            launch, at_once, threads = _launcher(trials, backend, jobs, root.path, cleanup)
            _check(waiting, launch, root.path)
            log.info("%d of %d runs to train, %d at a time", len(waiting), len(trials), min(at_once, len(waiting)))
            _train_all(waiting, launch, at_once, threads, root.path)
    return trials


def _launcher(
    trials: Sequence[Trial], backend: str, jobs: int | None, out: Path, cleanup: ExitStack
) -> tuple[Callable[[Job], Any], int, int]:
    """How to start a job, how many to run at once, and how many threads each gets."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    each = max(1 if t.config.sampling.backend == "local" else t.config.sampling.workers for t in trials)
    at_once = min(jobs or max(cores // each, 1), len(trials))
    if backend == "process":
        return ProcessJob, at_once, max(cores // at_once, 1)
    from swath.sampling.backends.cluster import connect, resource_options

    ray = trials[0].config.sampling.ray
    connection = connect(ray.address, ray.runtime_env)
    cleanup.callback(connection.close)
    options: dict[str, Any] = {"runtime_env": connection.runtime_env, "num_cpus": 0}
    if not connection.private:  # then Ray decides how many fit
        needs, nodes = {"CPU": 1.0} | ray.resources, [n["Resources"] for n in connection.ray.nodes() if n["Alive"]]
        if not any(all(node.get(name, 0) >= amount for name, amount in needs.items()) for node in nodes):
            raise InputError(f"no node of the Ray cluster has the resources of one run: {needs}")
        # A run whose workers are Ray actors too must leave room for them.
        share = needs["CPU"] * (1 + each) if any(t.config.sampling.backend == "ray" for t in trials) else 0
        at_once = jobs or (max(int(sum(n.get("CPU", 0) for n in nodes) // share), 1) if share else len(trials))
        options |= resource_options(needs)
    return partial(RayJob, options=options, shared=out / ".lock"), at_once, max(int(options["num_cpus"]), 1)


def _check(trials: Sequence[Trial], launch: Callable[[Job], Any], out: Path) -> None:
    """In a job, which has the devices of a run, and frees them again."""
    variants = {trial.folder.parent: (variant_text(trial.variant), trial.config, _spec(trial)) for trial in trials}
    job = Job(partial(_try_out, list(variants.values())), out / "check.log")
    log.info("checking %d variant%s", len(variants), "s" * (len(variants) != 1))
    with run_jobs([job], 1, launch) as results:
        error = next(results)[1]
    if error is None or isinstance(error, InputError):
        job.log.unlink(missing_ok=True)
    if error is not None:
        raise error if isinstance(error, InputError) else SwathError(f"{error}; see {job.log}")


def _train_all(trials: Sequence[Trial], launch: Callable[[Job], Any], at_once: int, threads: int, out: Path) -> None:
    for trial in trials:
        trial.folder.mkdir(parents=True, exist_ok=True)
    jobs = [Job(partial(_train, t.config, _spec(t), t.folder), t.folder / LOG_FILE, threads) for t in trials]
    try:
        with run_jobs(jobs, at_once, launch) as results:
            for count, (index, error) in enumerate(results, 1):
                trial = trials[index]
                trial.status, trial.error = ("finished", None) if error is None else ("failed", str(error))
                log.info("[%d/%d] %s %s", count, len(trials), trial.folder.relative_to(out), trial.status)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("run the same sweep again to go on") from None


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
