"""The hook that keeps the best policy of a run."""

import copy
import math
from statistics import fmean
from typing import Any

from swath.files.states import save_state
from swath.policies.saving import BEST_POLICY_FILE
from swath.runs.trainees import RECENT_EPISODES
from swath.training.run import Run

LEAST_EPISODES = 20


def is_judged_by_evaluation(run: Run) -> bool:
    return bool(run.config.evaluation.every and run.config.evaluation.episodes)


class SaveBestPolicy:
    """Judges by periodic evaluations if there are any, or else by the latest training episodes, after every batch.

    Older weights played most of those, so the present ones must have done as well in the batch that they played.
    Under a teacher, training returns say more of its choices than of the policy.
    """

    state_name = "best_policy"

    def __init__(self) -> None:
        self._best: tuple[float, int, Any] = -math.inf, 0, None
        self._unwritten: dict[str, Any] | None = None

    @property
    def score(self) -> float:
        return self._best[0]

    def on_run_start(self, run: Run) -> None:
        self._seen = run.episodes, run.env_steps
        self._window = min(max(2 * run.sampler.factory.total_envs, LEAST_EPISODES), RECENT_EPISODES)
        self._judges_training = not (run.config.dataset or run.config.teacher or is_judged_by_evaluation(run))

    def after_sampling(self, run: Run) -> None:
        (episodes, steps), self._seen = self._seen, (run.episodes, run.env_steps)
        if self._judges_training and (new := math.ceil((run.episodes - episodes) / len(run.trainees))):
            by_policy = [
                [x for x, _, at in trainee.recent if run.lessons in (None, at)] for trainee in run.trainees.values()
            ]
            if returns := [x for each in by_policy for x in each[-max(new, self._window) :]]:
                score, latest = fmean(returns), fmean(x for each in by_policy for x in each[-new:])
                if len(returns) < self._window:  # the first to end are the shortest, so this stands only until the next
                    self._offer(run, -math.inf, steps)
                elif latest >= score or self._best[0] == -math.inf:
                    self._offer(run, score, steps)

    def on_evaluation(self, run: Run, evaluation: Any) -> None:
        if is_judged_by_evaluation(run):
            self._offer(run, evaluation.return_mean, run.env_steps)

    def write(self, run: Run) -> None:
        if (best := self._unwritten) is not None:
            state = run.describe_policies()
            policies = {name: each | {"weights": best[name]} for name, each in state["policies"].items()}
            state |= {"policies": policies, "steps": self._best[1], "lessons": self._best[2]}
            save_state(run.folder / BEST_POLICY_FILE, state)
            self._unwritten = None

    def get_state(self) -> Any:
        return self._best

    def set_state(self, state: Any) -> None:
        self._best = state

    def _offer(self, run: Run, score: float, steps: int) -> None:
        """Of equals the last may be about to collapse. Scores of different lessons cannot be compared."""
        if score > self._best[0] or self._best[0] == -math.inf or self._best[2] != run.lessons:
            self._best = score, steps, run.lessons
            self._unwritten = {
                name: copy.deepcopy(trainee.trainer.policy.get_weights()) for name, trainee in run.trainees.items()
            }
