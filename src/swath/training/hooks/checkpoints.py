"""The hook that saves checkpoints and the policy."""

import math
from statistics import fmean
from typing import Any

from swath.policies.saving import POLICY_FILE, save_policies
from swath.training.hooks.periods import Every
from swath.training.roles import RECENT_EPISODES
from swath.training.run import Run


class SaveCheckpoints:
    """The best checkpoint has the highest evaluation if those are periodic, or else the highest mean return.

    Scores of different lessons cannot be compared, so each lesson begins afresh. A dataset's returns are no score.
    The first episodes to end are the shortest, so a mean of few stands only until the next.
    """

    def __init__(self) -> None:
        self._best: tuple[float, int, Any] | None = None

    def on_run_start(self, run: Run) -> None:
        self._every, self._seconds, self._steps = (
            Every(run.config.checkpoint.every, run.env_steps),
            run.seconds,
            run.env_steps,
        )
        self._evaluated: tuple[float, int] | None = None
        self._save_policies(run)  # a kill may have come between the checkpoint and the policy file

    def on_evaluation(self, run: Run, evaluation: Any) -> None:
        self._evaluated = evaluation.return_mean, run.env_steps

    def after_update(self, run: Run) -> None:
        config, score, stands = run.config, None, True
        overdue = run.seconds - self._seconds >= (config.checkpoint.every_seconds or float("inf"))
        due = self._every.due(run.env_steps) or overdue or run.stop_reason is not None
        if config.evaluation.every and config.evaluation.episodes:
            score = self._evaluated[0] if self._evaluated and self._evaluated[1] == run.env_steps else None
        elif due and config.dataset is None and (returns := run.lesson_returns):
            score, stands = fmean(returns), len(returns) >= RECENT_EPISODES
        if score is not None and (self._best is None or self._best[2] != run.lessons or score > self._best[0]):
            self._best, due = (score if stands else -math.inf, run.env_steps, run.lessons), True
            self._save_policies(run, f"best_{POLICY_FILE}")
        if due:
            self._save(run)

    def on_run_end(self, run: Run) -> None:
        if not run.mid_update and run.env_steps > self._steps:
            self._save(run, with_workers=False)

    def get_state(self) -> Any:
        return self._best

    def set_state(self, state: Any) -> None:
        self._best = state

    def _save(self, run: Run, with_workers: bool = True) -> None:
        best = None if self._best is None else self._best[1]
        run.files.save_checkpoint(run.env_steps, run.get_state(with_workers), run.config.checkpoint.keep, best)
        self._save_policies(run)
        self._seconds, self._steps = run.seconds, run.env_steps

    @staticmethod
    def _save_policies(run: Run, name: str = POLICY_FILE) -> None:
        policies = {key: role.trainer.policy for key, role in run.roles.items()}
        save_policies(policies, run.folder / name, run.lessons, run.env_steps)
