"""The hooks that a config calls for, in their order."""

import sys
from collections.abc import Sequence
from typing import Any

from swath.config.schema import Config
from swath.config.teachers import make_teacher
from swath.envs.recipes import EnvRecipe
from swath.errors import InputError
from swath.files import references
from swath.runs.trainees import Trainee
from swath.training.hooks.best_policy import SaveBestPolicy
from swath.training.hooks.checkpoints import SaveCheckpoints
from swath.training.hooks.evaluating import Evaluate
from swath.training.hooks.hand_over import HandOver
from swath.training.hooks.infos import LogInfos, LogInfoSums
from swath.training.hooks.lessons import FollowCurriculum
from swath.training.hooks.metrics import WriteMetrics
from swath.training.hooks.outset import Outset
from swath.training.hooks.published import NotePublished
from swath.training.hooks.self_play import SelfPlay
from swath.training.hooks.steps import LogSteps
from swath.training.hooks.stopping import stop_conditions
from swath.training.hooks.teaching import Teach
from swath.training.hooks.tracking import Track
from swath.training.hooks.trouble import WarnOfTrouble


def progress_bar(wanted: bool | None, env: EnvRecipe) -> Any:
    """By default there is one in a terminal or a notebook."""
    if not (wanted or (wanted is None and ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())))):
        return None
    from swath.training.hooks.progress import ShowProgress

    return ShowProgress(None if env.copies is None else env.name)


def with_built_in(config: Config, trainees: dict[str, Trainee], own: Sequence[Any], bar: Any) -> list[Any]:
    """The order matters: whatever can stop the run comes before what must know, and saving comes last."""
    plan, hooks = config.environment_parameters, [*own, *stop_conditions(config.stop)]
    lists = (config.connectors, *(each.connectors for each in config.policies.values()))
    has_column = any(references.split(each)[0] == "info_column" for listed in lists for each in listed)
    keys, sums = config.logging.info_keys, config.logging.info_sums
    if (keys or sums or plan.info_keys or has_column) and not config.sampling.keep_infos:
        raise InputError("values from the infos are asked for, but sampling.keep_infos is false")
    if config.self_play:
        hooks.append(SelfPlay(config.self_play, config.seed))
    if plan.has_curriculum:
        hooks.append(FollowCurriculum(plan, list(trainees)))
    if config.teacher:
        if plan.interval:
            raise InputError("a teacher chooses for each episode, so leave out the resampling interval")
        hooks.append(Teach(make_teacher(config.teacher), config.seed, config.teacher))
    if own and config.dataset is None:
        hooks.append(NotePublished())
    gatherers: list[Any] = [kind(wanted) for kind, wanted in ((LogInfos, keys), (LogInfoSums, sums)) if wanted]
    outset, watchers = Outset(), []
    if config.dataset is None:
        gatherers.append(steps := LogSteps(trainees))
        hooks.append(outset)
        watchers.append(WarnOfTrouble(steps, outset))
    hooks += gatherers
    hooks += [bar] if bar else []
    hand_over = HandOver(best := SaveBestPolicy(), outset)
    checkpoints = SaveCheckpoints(best, hand_over)
    if config.evaluation.episodes:
        hooks.append(Evaluate(checkpoints.save, hand_over))
    hooks += [best, WriteMetrics(gatherers), *watchers, checkpoints, hand_over]
    return [*hooks, *map(Track, config.logging.trackers)]
