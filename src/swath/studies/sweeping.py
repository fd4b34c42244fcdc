"""`sweep`: every seed of every variant of a config, in parallel, and only those not yet finished."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from swath.config.resolving import ConfigSource
from swath.errors import whole_number
from swath.runs.folder import RunFolder
from swath.studies.launching import FINISHED, open_launcher, require_options
from swath.studies.trials import Trial, plan_trials, require_unchanged

log = logging.getLogger("swath")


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
    """Train every combination of the values in `vary`, which is `{dotted.key: values}`. Each gets `seeds` seeds,
    counting up from the config's.

    Nothing trains until every variant has been built once. A run that fails does not stop the others: see
    each trial's `status`. Ctrl-C, SIGTERM and SIGHUP let the runs save checkpoints, and then raise
    `KeyboardInterrupt`.
    """
    require_options(backend, jobs)
    # Importing the user's code may change the working directory.
    root, here = RunFolder(out), Path.cwd()
    trials = plan_trials(config, root.path, whole_number(seeds, "seeds", 1), vary or {}, overrides or {})
    root.require_unused()
    require_unchanged(trials, root.path)
    for trial in trials:
        if (trial.folder / FINISHED).exists():
            trial.status = "skipped"
    if waiting := [trial for trial in trials if trial.status == "waiting"]:
        with ExitStack() as cleanup:
            launcher = open_launcher([trial.config for trial in trials], backend, jobs, root, here, cleanup)
            launcher.check(waiting)
            at_once = min(launcher.at_once, len(waiting))
            log.info("%d of %d runs to train, %d at a time", len(waiting), len(trials), at_once)
            for count, trial in enumerate(launcher.train(waiting), 1):
                log.info("[%d/%d] %s %s", count, len(waiting), trial.folder.relative_to(root.path), trial.status)
    return trials
