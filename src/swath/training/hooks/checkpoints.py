"""The hook that saves checkpoints and the policy."""

import math
from statistics import fmean
from typing import Any

from swath.files.states import require_savable
from swath.runs.trainees import RECENT_EPISODES
from swath.training.hooks.best_policy import SaveBestPolicy, is_judged_by_evaluation
from swath.training.hooks.hand_over import HandOver
from swath.training.hooks.periods import Every
from swath.training.run import Run


class SaveCheckpoints:
    """The best checkpoint has the highest evaluation if those are periodic, or else the highest mean return.

    Scores of different lessons cannot be compared, so each lesson begins afresh. A dataset's returns are no score.
    The first episodes to end are the shortest, so a mean of few stands only until the next.
    """

    state_name = "checkpoints"
    concludes_run = True

    def __init__(self, best_policy: SaveBestPolicy, hand_over: HandOver) -> None:
        self._best_policy, self._hand_over = best_policy, hand_over
        self._best: tuple[float, int, Any] | None = None
        self._steps = math.inf
        """Of the last save. Nothing is saved of a run that could not start."""

    def on_run_start(self, run: Run) -> None:
        self._every, self._seconds = Every(run.config.checkpoint.every, run.env_steps), run.seconds
        self._evaluated: tuple[float, int] | None = None
        if not run.iterations:
            require_savable(run.get_state(with_workers=False))
        self._hand_over.write(run)  # a kill may have come before it was written
        self._steps = run.env_steps

    def on_evaluation(self, run: Run, evaluation: Any) -> None:
        self._evaluated = evaluation.return_mean, run.env_steps

    def after_update(self, run: Run) -> None:
        config, score, stands = run.config, None, True
        if run.failed and self._steps == run.env_steps:
            return
        if run.iterations == 1:  # which fills in what was empty at the start
            require_savable({name: trainee.get_state() for name, trainee in run.trainees.items()})
        overdue = run.seconds - self._seconds >= (config.checkpoint.every_seconds or math.inf)
        due = self._every.due(run.env_steps) or overdue or run.stop_reason is not None or run.failed
        if is_judged_by_evaluation(run):
            score = self._evaluated[0] if self._evaluated and self._evaluated[1] == run.env_steps else None
        elif due and config.dataset is None and (returns := run.lesson_returns):
            score, stands = fmean(returns), len(returns) >= RECENT_EPISODES
        if score is not None and (self._best is None or self._best[2] != run.lessons or score > self._best[0]):
            self._best, due = (score if stands else -math.inf, run.env_steps, run.lessons), True
        if due:
            self.save(run)

    def on_run_end(self, run: Run) -> None:
        if not run.is_torn and run.env_steps > self._steps:
            self.save(run, with_workers=False)

    def get_state(self) -> Any:
        return self._best

    def set_state(self, state: Any) -> None:
        self._best = state

    def save(self, run: Run, with_workers: bool = True) -> None:
        best = None if self._best is None else self._best[1]
        try:
            self._best_policy.write(run)
            run.files.save_checkpoint(run.env_steps, run.get_state(with_workers), run.config.checkpoint.keep, best)
        except Exception:  # such as a state that no file can hold, or no room for replay; the policy need not be lost
            self._hand_over.write(run)
            raise
        except KeyboardInterrupt:
            self._steps = run.env_steps  # whoever will not wait for this save wants no other
            raise
        self._hand_over.write(run)
        self._seconds, self._steps = run.seconds, run.env_steps
