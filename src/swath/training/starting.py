"""`train` and `resume`: put a run together, start it, and clean up however it ends."""

import logging
import math
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from typing import Any

from swath.config.importing import import_parts
from swath.config.plain import to_plain
from swath.config.resolving import ConfigSource, resolve_config
from swath.config.schema import Config
from swath.connectors.protocol import name_of
from swath.errors import DamagedFileError, InputError
from swath.files import atomic, references
from swath.files.states import load_state
from swath.files.writing import write_document
from swath.learning.threads import use_threads
from swath.policies.saving import POLICY_FILE
from swath.runs import building, changes, migrating
from swath.runs.folder import RunFolder
from swath.settings import Schedule
from swath.training import sharing
from swath.training.hooks.built_in import progress_bar, with_built_in
from swath.training.run import Run
from swath.training.signals import stopping_on_signals

log = logging.getLogger("swath")
Path = str | os.PathLike[str]
RUNS = "runs"


def train(
    config: ConfigSource,
    out: Path | None = None,
    *,
    hooks: Sequence[Any] = (),
    resume: bool = False,
    progress: bool | None = None,
) -> Run:
    """Train from `config`, which is a path, a dict or a `Config`. The run folder is `out`, or a new one in `runs/`.

    With `resume`, continue from the last checkpoint in `out`. Ctrl-C and other termination signals save a checkpoint,
    and then raise `KeyboardInterrupt`. By default a `progress` bar is shown in a terminal or a notebook.
    """
    if resume and out is None:
        raise InputError("resume=True needs out, the folder of the run to go on with")
    files = RunFolder(RUNS if out is None else out)
    resolved = _config_to_resume(files, config, {}) if resume else resolve_config(config)
    return start(resolved, files, hooks, resume, progress, inside=out is None)


def resume(run: Path, steps: int | None = None, *, hooks: Sequence[Any] = (), progress: bool | None = None) -> Run:
    """Resume the run in the folder `run`, up to its own total of steps or to a new total of `steps`."""
    files = RunFolder(run)
    config = _config_to_resume(files, files.config, {} if steps is None else {"stop.steps": steps})
    return start(config, files, hooks, True, progress)


def start(
    config: Config, files: RunFolder, hooks: Sequence[Any], goes_on: bool, progress: bool | None, inside: bool = False
) -> Run:
    """Nothing is written until every part has been built, so bad input leaves no trace.

    With `inside`, the run gets a new folder in `files`.
    """
    if not isinstance(hooks, list | tuple):
        raise InputError(f"hooks is a list, such as hooks=[my_hook], not {hooks!r}")
    given = sorted(map(_hook_name, hooks))
    hooks = [*(references.build(each, "hook", {}) for each in config.hooks), *hooks]
    with ExitStack() as cleanup:
        cleanup.callback(lambda: files.release())
        state = _checkpoint(config, files, cleanup) if goes_on else None
        if not goes_on and not inside:
            files.require_unused()
        if state is not None and state["config"] is None:
            config = migrating.with_old_interval(config)
        dataset = building.dataset(config, hooks)  # before any env is made, which may change the working directory
        config, factory, others = building.players(config, hooks)
        reasons = [] if state is None else changes.changes(to_plain(config), state, files)
        if config.sampling.backend == "ray":  # nodes get the modules that are imported when the cluster is joined
            import_parts(config)
        probe = factory if goes_on else replace(factory, env=factory.env.for_new_run())
        bar = progress_bar(progress, factory.env)
        with bar.while_building() if bar else nullcontext():
            config, trainees = building.trainees(config, probe, others, cleanup, state and state["policies"], dataset)
        sharing.require_no_copies(config, trainees, hooks)
        generation = 0 if state is None else state["sampler"]["generation"] + 1
        sampler = cleanup.enter_context(building.sampler(config, factory, trainees, others, dataset, generation))
        run = Run(config, files, trainees, sampler, with_built_in(config, trainees, hooks, bar))
        sharing.mark_shared(plain := to_plain(config), config, hooks)
        run.notes |= {"config": write_document(plain), "given_hooks": given}
        if state is not None:
            run.inexact_resume = "; ".join([*run.set_state(state), *reasons]) or None
            for name in sorted(set(state["given_hooks"]) - {*given, *map(_hook_name, hooks), *state["hooks"]}):
                log.warning("the run had the hook %s, which was not passed again", name)
            del state  # it may hold a whole replay buffer
        if not goes_on:
            files = run.files = files.new_folder(f"{factory.env.name}-{_algorithm_name(config)}") if inside else files
            files.claim()
            files.require_unused()
            _warn_of_lost_arguments(plain)
        _go(run, is_new=not goes_on)
    if run.interrupted:
        raise KeyboardInterrupt(f"saved at step {run.env_steps:,}; go on with: swath resume {shlex.quote(str(files))}")
    return run


def _go(run: Run, is_new: bool) -> None:
    with stopping_on_signals(run), ExitStack() as ending:
        ending.callback(run.call, "on_run_end")
        try:
            run.files.remove_leftovers()
            atomic.write_text(run.files.config, run.notes["config"])
            _announce(run)
            run.call("on_run_start")
        except BaseException:
            if is_new:
                ending.pop_all()
                with ExitStack() as undoing:
                    undoing.callback(run.files.discard)
                    run.call("on_run_end")
            raise
        try:
            run.learn()
        except KeyboardInterrupt:
            if run.is_torn or not run.iterations:
                raise
            run.interrupted = True
        except Exception as error:
            run.error = error
            raise
    if run.interrupted and run.env_steps not in run.files.checkpoints():
        raise KeyboardInterrupt


def _hook_name(hook: Any) -> str:
    return str(getattr(hook, "state_name", name_of(hook)))


def _config_to_resume(files: RunFolder, source: ConfigSource, overrides: dict[str, Any]) -> Config:
    files.require_run()
    data = files.read_config().data
    kept, trained = {} if source is files.config else {"horizon": data.get("horizon")}, None
    with suppress(DamagedFileError):  # the checkpoint will make the policy file anew
        policy = load_state(files.path / POLICY_FILE)
        kept, trained = kept | migrating.old_defaults(data, policy, to_train=True), migrating.trained_with(data, policy)
    return resolve_config(source, kept | overrides, stored=data, trained=trained)


def _checkpoint(config: Config, files: RunFolder, cleanup: ExitStack) -> dict[str, Any] | None:
    files.claim()
    if (state := files.load_checkpoint()) is None:
        if (policy := files.path / POLICY_FILE).exists() and load_state(policy).get("steps"):
            raise InputError(f"{files} has a trained policy but no checkpoint; start a new run with init_from")
        return None
    if state["arithmetic"].get("framework") == config.framework:
        cleanup.callback(use_threads(config.framework, state["arithmetic"]["the thread count"]))
    return migrating.upgraded(state)


def _warn_of_lost_arguments(plain: Any, key: str = "") -> None:
    if isinstance(plain, references.LostArgument):
        log.warning("config.yaml cannot hold %s; pass it again from Python to resume or evaluate this run", key[1:])
    for name, part in plain.items() if isinstance(plain, dict) else enumerate(plain) if type(plain) is list else ():
        _warn_of_lost_arguments(part, f"{key}.{name}")


def _algorithm_name(config: Config) -> str:
    name: str = to_plain(config.algorithm)["name"]
    return name if name.isidentifier() else type(config.algorithm).__name__


def _announce(run: Run) -> None:
    config = run.config
    preset = "no preset" if config.preset == "none" else f"the {config.preset} preset"
    what = f"{_algorithm_name(config)} on {run.sampler.factory.env.name}"
    under = f", under {config.framework}" if config.algorithm.uses_framework else ""
    since = f", from step {run.env_steps:,}" if run.env_steps else ""
    log.info("%s", f"{what} with {preset}{under}{since}")
    if run.env_steps >= (config.stop.steps or math.inf):
        log.warning("the run has had its %s steps; give a larger total to go further", f"{config.stop.steps:,}")
    if run.inexact_resume:
        log.warning("this run will differ from one that never stopped: %s", run.inexact_resume)
    rates = (trainee.algorithm.schedulable().get("learning_rate") for trainee in run.trainees.values())
    last = (config.stop.steps or sys.maxsize) - 1
    if any(isinstance(rate, Schedule) and rate.at(last, config.horizon) == 0 for rate in rates):
        log.warning("the learning rate reaches 0 before the run ends; raise horizon in config.yaml to stretch it")
    for trainee in run.trainees.values():
        for name in trainee.calibration.codes:
            log.info("%s holds only small numbers, so it is read as categories, not as an image", name)
