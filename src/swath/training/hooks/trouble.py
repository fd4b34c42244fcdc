"""The hook that says, once, when a run is in trouble."""

import json
import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from swath import nested
from swath.envs.calibration import is_continuous, true_bounds
from swath.episodes import spaces
from swath.evaluation.infos import figure
from swath.files import atomic
from swath.runs.trainees import Trainee
from swath.training.hooks.outset import Outset
from swath.training.hooks.steps import LogSteps, StepTally
from swath.training.run import Run

log = logging.getLogger("swath")
LASTING = 2000
"""The steps for which a state of the policy must last."""
DUE = 0.6
"""The share of its horizon by which a run should have done better than at first, at some time in the last
third of that."""
LEAST_STEPS, LEAST_UPDATES = 4000, 8
"""Nothing is expected of less."""


class WarnOfTrouble:
    """It reads each line of metrics, and so comes after the hook that writes them."""

    state_name = "trouble"

    def __init__(self, steps: LogSteps, outset: Outset) -> None:
        self._steps, self._outset = steps, outset
        self._said: list[str] = []
        self._noted: list[dict[str, Any]] = []
        """For `swath report`."""
        self._since: dict[str, int] = {}
        """The step from which each sign of trouble has held."""
        self._largest_rewards: dict[str, float] = {}
        self._reward_means: list[float] = []
        """While no episode has ended: those of the first three lines, and of the last ten."""

    def after_update(self, run: Run) -> None:
        if run.metrics.get("env_steps") != run.env_steps or run.failed:
            return
        for name, trainee in run.trainees.items():
            prefix = f"{name}/" if len(run.trainees) > 1 else ""
            line = {key.removeprefix(prefix): x for key, x in run.metrics.items() if key.startswith(prefix)}
            for code, message in self._troubles(run, name, trainee, line):
                if f"{name}/{code}" not in self._said:
                    self._said.append(f"{name}/{code}")
                    log.warning("%s", message := f"{f'the policy {name}: ' if prefix else ''}{message}")
                    self._note(run, code, message)

    def on_run_start(self, run: Run) -> None:
        """What came after the checkpoint has not happened, and a failure has been got over."""
        with suppress(FileNotFoundError):
            lines = map(json.loads, run.files.warnings.read_bytes().splitlines())
            self._noted = [each for each in lines if each["env_steps"] <= run.env_steps and each["code"] != "failed"]
            self._write(run)

    def on_run_end(self, run: Run) -> None:
        if isinstance(error := run.error, Exception):
            self._note(run, "failed", f"the run failed with {type(error).__name__}: {str(error).partition(chr(10))[0]}")

    def _note(self, run: Run, code: str, message: str) -> None:
        self._noted.append({"code": code, "message": message, "env_steps": run.env_steps})
        self._write(run)

    def _write(self, run: Run) -> None:
        with suppress(OSError):  # it has been said, and a full disk is the checkpoint's to report
            atomic.write_text(run.files.warnings, "".join(json.dumps(each) + "\n" for each in self._noted))

    def get_state(self) -> tuple[Any, ...]:
        return self._said, self._since, self._largest_rewards, self._reward_means

    def set_state(self, state: tuple[Any, ...]) -> None:
        self._said, self._since, self._largest_rewards, self._reward_means = state

    def _troubles(self, run: Run, name: str, trainee: Trainee, line: dict[str, Any]) -> Iterator[tuple[str, str]]:
        tally, steps = self._steps.tallies[name], f"{run.env_steps:,} steps"
        horizon = run.config.horizon or trainee.algorithm.usual_steps
        is_due = run.env_steps >= max(DUE * horizon, LEAST_STEPS) and run.iterations >= LEAST_UPDATES
        low, high = tally.reward_range
        has_learnt = self._has_learnt(run, trainee, line)
        is_stalled = self._lasts(run, f"{name}/stalled", has_learnt is False, DUE * horizon / 3) and is_due

        if low == high == 0 and tally.steps >= max(min(horizon / 4, 200_000), 1000):
            yield "no_reward", f"no reward in {steps}, so there is nothing to learn from; {_FIND_REWARD}"
        elif low == high and is_stalled and len({each[0] for each in trainee.recent}) < 2:
            yield "no_reward", f"every reward in {steps} was {low:g}, and returns do not vary; {_FIND_REWARD}"
        elif is_stalled and f"{name}/no_reward" not in self._said:
            yield "no_better_than_random", f"after {steps} the policy is so far no better than random play; {_LOOK}"

        if self._lasts(run, f"{name}/bound", tally.stuck_share > 0.9):
            cure = "unless that is best, widen the action space, check the reward, or lower algorithm.learning_rate"
            yield "stuck_at_bound", f"the actions are stuck at a bound, whatever is observed; {cure}"

        entropy = line.get("entropy") if has_learnt is False else None
        if self._lasts(run, f"{name}/entropy", entropy is not None and entropy < _least_entropy(trainee)):
            cure = "raise algorithm.entropy_weight, or lower algorithm.learning_rate"
            yield "entropy_gone", f"the policy's entropy is gone, and it plays no better than at first; {cure}"

        value, most = line.get("q_mean") or line.get("value_mean") or 0, self._most_value(name, trainee, tally, line)
        if abs(value) > 3 * most:
            cause = f"their mean is {figure(abs(value) / most, 2)} times the most that the rewards allow"
            yield "values_diverge", f"the values are diverging: {cause}; lower algorithm.learning_rate"

    def _lasts(self, run: Run, sign: str, holds: bool, steps: float = LASTING) -> bool:
        if not holds:
            self._since.pop(sign, None)
        return holds and run.env_steps - self._since.setdefault(sign, run.env_steps) >= steps

    def _has_learnt(self, run: Run, trainee: Trainee, line: dict[str, Any]) -> bool | None:
        """None where the first returns are not those of random play, or cannot be compared with later ones."""
        config = run.config
        is_warm = config.init_from or any(each.init_from for each in config.policies.values())
        has_moved = run.lessons is not None or run.notes["published"] or trainee.has_other_aims
        if is_warm or has_moved or config.self_play or len(run.trainees) > 1 or not trainee.algorithm.uses_framework:
            return None
        if run.episodes or line.get("reward_mean") is None:
            return self._outset.is_surpassed(run)
        means = [*self._reward_means, line["reward_mean"]]
        first, latest = means[:3], means[3:][-10:]
        self._reward_means = first + latest
        if len(latest) < 4:
            return None
        # The first lines may differ by what was learnt, so only the latest tell the noise.
        return fmean(latest) - fmean(first) > 1.5 * pstdev(latest) + 1e-6 * abs(fmean(first))

    def _most_value(self, name: str, trainee: Trainee, tally: StepTally, line: dict[str, Any]) -> float:
        """The largest reward for ever, with any bonus for entropy; and at least what an untrained network gives."""
        learner, gamma = getattr(trainee.trainer, "learner", None), getattr(trainee.algorithm, "gamma", 1)
        if learner is None or gamma >= 1 or trainee.has_other_aims:
            return math.inf
        reward = (
            learner.connectors.largest_reward if learner.connectors.connectors else max(map(abs, tally.reward_range))
        )
        reward = self._largest_rewards[name] = max(reward, self._largest_rewards.get(name, 0))
        bonus = abs((line.get("entropy_weight") or 0) * (line.get("entropy") or 0)) if "q_mean" in line else 0
        return max((reward + bonus) / (1 - gamma), 0 if learner.model.normalizes_values else 1) if reward else math.inf


_FIND_REWARD = "run swath check, and reward the steps towards the goal or start nearer to it"
_LOOK = "run swath check, and if it finds nothing, give the run more steps or the policy more to observe"


def _least_entropy(trainee: Trainee) -> float:
    """A fiftieth of that of random choices, and for each continuous action a thirtieth of its range."""
    model = getattr(trainee.trainer.policy, "model", None)
    if model is None or not model.use.on_policy or model.settings.head is not None:
        return -math.inf
    least = 0.0
    for space in nested.leaves(spaces.fields(model.action_space, "action")):
        if is_continuous(space):
            low, high = true_bounds(space)
            least += np.log(np.where(np.isfinite(high - low) & (high > low), high - low, 2) / 30).sum()
        else:
            least += np.log(spaces.mask_sizes(space) or [2] * math.prod(space.shape)).sum() / 50
    return float(least)
