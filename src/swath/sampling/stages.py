"""Hooks: which of an object's methods, or which plain function, runs at each stage."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from swath.errors import InputError, suggest

DRIVER_STAGES = (
    "on_run_start",
    "after_sampling",
    "on_episode_end",
    "after_update",
    "on_evaluation",
    "on_metrics",
    "on_run_end",
)
WORKER_STAGES = ("on_episode_start", "before_acting", "after_step")
STAGES = DRIVER_STAGES + WORKER_STAGES
Function = TypeVar("Function", bound=Callable[..., Any])


def hook(stage: str) -> Callable[[Function], Function]:
    """A decorator that makes a function a hook at `stage`. Without it, a function runs at the stage that it is named
    after, or else at `after_update`."""
    if stage not in STAGES:
        raise InputError(f"unknown hook stage {stage}; {suggest(stage, STAGES)}")

    def declare(function: Function) -> Function:
        vars(function)["stage"] = stage
        return function

    return declare


def stages_of(each: Any) -> dict[str, Callable[..., Any]]:
    """What a hook does at each stage that it takes part in."""
    methods = {stage: getattr(each, stage) for stage in STAGES if hasattr(each, stage)}
    name = getattr(each, "__name__", type(each).__name__)
    # A misspelt stage would otherwise never run, and nobody would be told.
    for member in [name] if inspect.isroutine(each) and not hasattr(each, "stage") else dir(type(each)):
        if member.startswith(("on_", "after_", "before_")) and member not in STAGES:
            raise InputError(f"the hook {name} has the unknown stage {member}; {suggest(member, STAGES)}")
    if methods and not inspect.isclass(each):
        return methods
    if not callable(each) or inspect.isclass(each):
        raise InputError(f"a hook is a function, or an object with any of {', '.join(STAGES)}; not {each!r}")
    return {getattr(each, "stage", name if name in STAGES else "after_update"): each}


def runs_in_workers(each: Any) -> bool:
    return not stages_of(each).keys().isdisjoint(WORKER_STAGES)


def by_stage(hooks: Iterable[Any]) -> dict[str, list[Callable[..., Any]]]:
    """For each stage, what to call, in order. An unused stage is an empty list, and costs nothing."""
    found = [stages_of(each) for each in hooks]
    return {stage: [each[stage] for each in found if stage in each] for stage in STAGES}


def taking_any_arguments(hook: Callable[..., Any], stage: str) -> Callable[..., Any]:
    """A hook may leave out the parameters that it has no use for."""
    parameters = inspect.signature(hook).parameters.values()
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return hook
    count = sum(
        each.default is each.empty and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        for each in parameters
    )
    if count > (offered := 1 if stage in ("on_run_start", "on_run_end") else 2):
        name = getattr(hook, "__qualname__", type(hook).__name__)
        raise InputError(f"the hook {name} takes {count} arguments, but {stage} gives {offered}")
    return hook if count == offered else lambda *arguments: hook(*arguments[:count])
