"""`train` and `resume`: put a run together, start it, and clean up however it ends."""

import logging
import math
import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from swath.algorithms.settings import Schedule
from swath.errors import InputError
from swath.files import references
from swath.files.documents import read_document
from swath.files.states import load_state
from swath.learning.threads import use_threads
from swath.policies.saving import POLICY_FILE
from swath.training import building
from swath.training.config import Config, identity, to_plain
from swath.training.folder import RunFolder
from swath.training.hooks.checkpoints import SaveCheckpoints
from swath.training.hooks.evaluating import Evaluate
from swath.training.hooks.lessons import FollowCurriculum
from swath.training.hooks.metrics import LogInfos, WriteMetrics
from swath.training.hooks.self_play import SelfPlay
from swath.training.hooks.stopping import stop_conditions
from swath.training.resolving import ConfigSource, resolve_config
from swath.training.run import Run

log = logging.getLogger("swath")
Path = str | os.PathLike[str]


def train(
    config: ConfigSource,
    out: Path | None = None,
    *,
    hooks: Sequence[Any] = (),
    resume: bool = False,
    progress: bool | None = None,
) -> Run:
    """Train as `config` says: a path, a dict or a `Config`. The run folder is `out`, or a new one in `runs/`.

    With `resume`, go on from the last checkpoint in `out`. Ctrl-C and SIGTERM save one first, and then
    raise `KeyboardInterrupt`. By default `progress` is shown in a terminal or a notebook.
    """
    if resume and out is None:
        raise InputError("resume=True needs out, the folder of the run to go on with")
    overrides = {}
    if resume and out is not None:
        RunFolder(out).require_run()
        overrides["horizon"] = read_document(RunFolder(out).config).data.get("horizon")
    resolved = resolve_config(config, overrides)
    return start(resolved, None if out is None else RunFolder(out), hooks, resume, progress)


def resume(run: Path, steps: int | None = None, *, hooks: Sequence[Any] = (), progress: bool | None = None) -> Run:
    """Go on with the run in this folder, to its own total of steps or a new one."""
    files = RunFolder(run)
    files.require_run()
    config = resolve_config(files.config, {} if steps is None else {"stop.steps": steps})
    return start(config, files, hooks, True, progress)


def start(config: Config, files: RunFolder | None, hooks: Sequence[Any], resuming: bool, progress: bool | None) -> Run:
    """Nothing is written until every part has been built, so bad input leaves no trace."""
    if not isinstance(hooks, list | tuple):
        raise InputError(f"hooks is a list, such as hooks=[my_hook], not {hooks!r}")
    hooks = [*(references.build(each, "hook", {}) for each in config.hooks), *hooks]
    config, factory, others = building.players(config, hooks)
    dataset = building.dataset(config, factory)
    files = files or RunFolder.fresh(f"{factory.env.name}-{_algorithm_name(config)}")
    with ExitStack() as cleanup:
        cleanup.callback(files.release)
        state = None
        if resuming:
            files.claim()
            if (state := files.load_checkpoint()) is not None:
                _prepare_to_resume(config, files, state)
            elif (policy := files.path / POLICY_FILE).exists() and load_state(policy).get("steps"):
                raise InputError(f"{files.path} has a trained policy but no checkpoint; start a new run with init_from")
        else:
            files.require_unused()

        config, roles = building.roles(config, factory, others, cleanup, fresh=state is None)
        generation = 0 if state is None else state["sampler"]["generation"] + 1
        sampler = cleanup.enter_context(building.sampler(config, factory, roles, others, dataset, generation))
        run = Run(config, files, roles, sampler, _with_built_in(config, hooks, progress))
        if state is not None:
            run.set_state(state)
            del state  # it may hold a whole replay buffer
        if not resuming:
            files.claim()
            files.require_unused()
        files.write_config(to_plain(config))
        _announce(run)
        cleanup.callback(run.call, "on_run_end")
        with _stopping_on_signals(run):
            run.learn()
    if run.interrupted:
        raise KeyboardInterrupt(
            f"saved at step {run.env_steps:,}; go on with: swath resume {shlex.quote(str(run.folder))}"
        )
    return run


def _with_built_in(config: Config, own: Sequence[Any], progress: bool | None) -> list[Any]:
    """The order matters: whatever can stop the run comes before what must know, and saving comes last."""
    plan, hooks = config.environment_parameters, [*own, *stop_conditions(config.stop)]
    if (config.logging.info_keys or plan.info_keys) and not config.sampling.keep_infos:
        raise InputError("values from the infos are asked for, but sampling.keep_infos is false")
    if config.self_play:
        hooks.append(SelfPlay(config.self_play, config.seed))
    if plan.has_curriculum:
        hooks.append(FollowCurriculum(plan))
    if config.logging.info_keys:
        hooks.append(LogInfos(config.logging.info_keys))
    if progress or (progress is None and ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()))):
        from swath.training.hooks.progress import ShowProgress

        hooks.append(ShowProgress())
    if config.evaluation.episodes:
        hooks.append(Evaluate())
    return [*hooks, WriteMetrics(), SaveCheckpoints()]


def _prepare_to_resume(config: Config, files: RunFolder, state: dict[str, Any]) -> None:
    for key, after in identity(config).items():
        if (before := state["identity"].get(key, after)) != after and references.PYTHON_ONLY not in f"{before}{after}":
            raise InputError(f"cannot resume {files.path} with {key} {after}: the run has {before}")
    if state["arithmetic"].get("framework") == config.framework:
        use_threads(config.framework, state["arithmetic"]["the thread count"])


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
    elif run.inexact_resume:
        log.warning("this run will differ from one that never stopped: %s", run.inexact_resume)
    rate = config.algorithm.schedulable().get("learning_rate")
    if isinstance(rate, Schedule) and config.stop.steps and rate.at(config.stop.steps - 1, config.horizon) == 0:
        log.warning("the learning rate reaches 0 before the run ends; raise horizon in config.yaml to stretch it")


@contextmanager
def _stopping_on_signals(run: Run) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM lets the present update finish and be saved. A second stops at once."""

    def handle(number: int, frame: Any) -> None:
        if run.interrupted:
            raise KeyboardInterrupt
        run.interrupted = True

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
