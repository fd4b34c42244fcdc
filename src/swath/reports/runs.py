"""`report`: what one run's folder says of it, in words and curves."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from swath.errors import InputError
from swath.evaluation.infos import figure
from swath.files.states import load_state
from swath.policies.saving import POLICY_FILE
from swath.reports.comparison import Curve
from swath.reports.records import EVALUATION, TRAINING, Record, read_record
from swath.runs.folder import RunFolder

POINTS = 200
SECTIONS: dict[str, dict[str | None, tuple[str, ...]]] = {
    "Returns": {
        "return": (f"*{TRAINING}", EVALUATION, "evaluation_held_out_return_mean"),
        "episode length": ("episode_length_mean", "evaluation_length_mean"),
        "reward of a step": ("*reward_mean",),
        "rating": ("self_play/rating",),
        "share of games": ("self_play/*_rate",),
        None: ("info/*", "info_sum/*"),
    },
    "Losses and values": {None: ("*loss", "*loss/*", "*value_mean", "*q_mean", "*explained_variance", "kl", "*/kl")},
    "Exploration and actions": {None: ("*entropy", "*exploration", "*action_spread", "*action_at_bound")},
    "Lessons and ranges": {None: ("lesson/*", "teacher/*")},
}
"""The patterns of the metrics in each chart. Under None, each gets a chart of its own."""
_PARTS_OF_TIME = {"sampling": "sampling", "learning": "learning", "other": "evaluation, saving and hooks"}


@dataclass(frozen=True)
class Report:
    """The result of `report`: an account of one run, finished or still training."""

    folder: str
    title: str
    summary: list[str]
    """Sentences that say how far the run has got and how well its policy does."""
    findings: list[dict[str, str]]
    """The problems that were found, each with a `code` and a `message`. A healthy run has none."""
    charts: dict[str, dict[str, dict[str, Curve]]]
    """The curves of metrics against env steps, as `charts[section][chart][metric]`."""
    seconds: dict[str, float]
    """The seconds spent on sampling, on learning, and on evaluation, saving and hooks."""
    settings: dict[str, Any]

    def __repr__(self) -> str:
        found = [f"  - {each['code']}: {each['message']}" for each in self.findings]
        return "\n".join([self.title, *self.summary, *(["Findings", *found] if found else ["No findings"])])

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)), parse_constant=str)  # type: ignore[no-any-return]


def report(folder: str | os.PathLike[str]) -> Report:
    """Make a report on the run in `folder`. Nothing that its config names is imported."""
    files = RunFolder(folder)
    if not files.config.is_file() and any(files.path.glob("*/**/metrics.jsonl")):
        raise InputError(f"{files} holds several runs; name one of them, or use swath compare")
    files.require_run()
    run = read_record(files)
    spent = {words: float(run.series(f"{key}_seconds")[1].sum()) for key, words in _PARTS_OF_TIME.items()}
    title = f"{run.settings.get('algorithm.name', 'ppo')} on {run.env}, seed {run.seed}"
    findings = [{"code": code, "message": message} for code, message in _findings(run, files)]
    settings = {key: x for key, x in run.settings.items() if x not in (None, []) and key != "logging.trackers"}
    return Report(str(files), title, list(_summary(run, files, spent)), findings, _charts(run), spent, settings)


def _summary(run: Record, files: RunFolder, spent: dict[str, float]) -> Iterator[str]:
    if not run.lines:
        yield "It has written no metrics yet."
        return
    last, most, has_ended = run.lines[-1], run.settings.get("stop.steps") or 0, _has_ended(run, files)
    total = f" of its {most:,.0f}" * (run.steps < most and not has_ended)
    yield f"It has trained for {run.steps:,}{total} steps, in {figure(last['seconds'], 3)} seconds."
    if not has_ended:
        yield "It is still training." if files.is_claimed else "It has stopped before its end; swath resume goes on."
    if (ratings := run.series("self_play/rating")[1]).size:
        yield f"Its rating against its own past went from 1,000 to {ratings[-1]:,.0f}."
    elif run.has_training_returns:
        returns = run.series(TRAINING)[1]
        yield f"Its mean training return went from {figure(returns[0])} to {figure(returns[-1])}."
        if has_ended and _is_still_rising(returns) and not _task_moves(run):
            yield "That was still rising at the end, so more steps may pay."
    if (scores := run.series(EVALUATION)[1]).size:
        yield f"Its latest greedy evaluation has a mean return of {figure(scores[-1])}."
    if (whole := sum(spent.values())) > 0:
        part = max(spent, key=spent.__getitem__)
        is_alone = part == "sampling" and whole > 60 and run.settings.get("sampling.backend") == "local"
        cure = ", which sampling: {backend: process, workers: 4} would spread over cores" * is_alone
        yield f"{spent[part] / whole:.0%} of the time went into {part}{cure}."


def _has_ended(run: Record, files: RunFolder) -> bool:
    """By a condition or a hook. A run of the first format did not note that."""
    with suppress(InputError, OSError):
        if (state := load_state(files.path / POLICY_FILE))["steps"] >= run.steps:
            return bool(state.get("has_ended", not run.unfinished))
    return False


def _findings(run: Record, files: RunFolder) -> Iterator[tuple[str, str]]:
    """Those that the run itself came to, and those that show only in the whole of it."""
    said = []
    with suppress(FileNotFoundError):
        said = [json.loads(line) for line in files.warnings.read_bytes().splitlines()]
    yield from ((each["code"], f"at step {each['env_steps']:,}, {each['message']}") for each in said)
    last, (steps, returns) = run.lines[-1] if run.lines else {}, run.series(TRAINING)
    if "evaluation_last_return_mean" in last:
        earned = f"{figure(last['evaluation_last_return_mean'])}, and an earlier one {figure(last[EVALUATION])}"
        yield "collapsed", f"the last policy earns {earned}, so the run has handed over the earlier one; {_STEADY}"
    elif run.has_training_returns and not _task_moves(run) and (peak := _peak_before_a_fall(returns)) is not None:
        fall = f"{figure(returns[peak])} at step {steps[peak]:,.0f} to {figure(returns[-1])}"
        yield "collapsed", f"the mean training return has fallen from {fall}; {_STEADY}"
    if (sampled := last.get("evaluation_sampled_return_mean")) is not None and sampled > last[EVALUATION]:
        earned = f"{figure(last[EVALUATION])}, and drawn ones {figure(sampled)}"
        yield "greedy_worse", f"the likeliest actions earn {earned}; evaluate with --sampled, or train for longer"
    elif (
        EVALUATION in last
        and run.has_training_returns
        and not _task_moves(run)
        and _is_far_below(last[EVALUATION], returns)
    ):
        earned = f"{figure(last[EVALUATION])}, and training ended at {figure(returns[-1])}"
        yield "greedy_worse", f"the greedy policy earns {earned}; evaluate on more episodes, or train for longer"
    if run.steps >= 10_000 and not last.get("episodes") and run.settings.get("dataset") is None:
        yield "no_episode_ended", f"no episode has ended in {run.steps:,} steps; set sampling.max_episode_length"
    if restarts := last.get("worker_restarts"):
        yield "worker_restarts", f"workers have failed and been replaced {restarts:,.0f} times; the run's log says why"


_STEADY = "a lower algorithm.learning_rate or larger batches may hold it"


def _task_moves(run: Record) -> bool:
    """Whether a return says as much of the lesson, the teacher or the opponent."""
    signs = "lesson/*", "self_play/*", f"*/{TRAINING}"
    return "teacher.name" in run.settings or any(fnmatchcase(key, x) for key in run.lines[-1] for x in signs)


def _peak_before_a_fall(returns: Any) -> int | None:
    """Where over a third of what had been gained is lost again, and that is far more than lines differ by."""
    peak = int(returns.argmax())
    lost, noise = returns[peak] - returns[-1], np.median(np.abs(np.diff(returns))) if len(returns) > 1 else np.inf
    gained = returns[peak] - returns[: peak + 1].min()
    return peak if lost > gained / 3 and min(lost, gained) > 15 * noise else None


def _is_far_below(score: float, returns: Any) -> bool:
    """By over half of what training gained, which is itself far more than lines differ by."""
    gained = returns[-1] - returns.min()
    return len(returns) >= 10 and bool(returns[-1] - score > gained / 2 > 5 * np.median(np.abs(np.diff(returns))))


def _is_still_rising(returns: Any) -> bool:
    return len(returns) >= 10 and bool(returns[-1] - returns[-len(returns) // 5] > 0.15 * np.ptp(returns))


def _charts(run: Record) -> dict[str, dict[str, dict[str, Curve]]]:
    names = list(dict.fromkeys(name for line in run.lines for name in line))
    sections: dict[str, dict[str, dict[str, Curve]]] = {}
    for section, charts in SECTIONS.items():
        for title, patterns in charts.items():
            for name in (name for pattern in patterns for name in names if fnmatchcase(name, pattern)):
                own = title or (
                    name.removesuffix("/low").removesuffix("/high") if name.startswith("teacher/") else name
                )
                sections.setdefault(section, {}).setdefault(own, {})[name] = _curve(*run.series(name))
    return sections


def _curve(steps: Any, values: Any) -> Curve:
    """A long one is thinned to the means of runs of lines."""
    parts = [np.array_split(each, min(len(steps), POINTS)) for each in (steps, values)]
    return Curve([float(each[-1]) for each in parts[0]], [float(each.mean()) for each in parts[1]])
