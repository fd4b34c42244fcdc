"""The hook that decides which policy a run hands over: its last, unless that has collapsed."""

import copy
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any

from swath.evaluation.infos import figure
from swath.evaluation.scores import Evaluation
from swath.files.states import load_state, save_state
from swath.policies.saving import BEST_POLICY_FILE, POLICY_FILE
from swath.training.hooks.best_policy import SaveBestPolicy
from swath.training.hooks.outset import Outset, standard_errors
from swath.training.run import Run

log = logging.getLogger("swath")
LOST = 0.05
"""The share of what the run has learnt whose loss is a collapse."""


class HandOver:
    """Checkpoints keep the last weights, from which training goes on. So this comes after the hook that saves."""

    state_name = "hand_over"

    def __init__(self, best: SaveBestPolicy, outset: Outset) -> None:
        self._best, self._outset = best, outset
        self._collapsed_at: int | None = None

    def choose(self, run: Run, last: Evaluation, play: Callable[[], Evaluation]) -> Evaluation | None:
        """The evaluation of the best policy, if it is to take the place of the last. `play` evaluates the run's."""
        span = self._span(run)
        if span is None or self._best.score - last.return_mean <= LOST * span:
            return None
        saved = load_state(run.folder / BEST_POLICY_FILE)
        kept = copy.deepcopy(run.policy.get_weights())
        run.policy.set_weights(_weights(saved))
        try:
            best = play()
        finally:
            run.policy.set_weights(kept)
        gains = [b - a for a, b in zip(last.returns, best.returns, strict=False)]  # the same seeds began both
        if fmean(gains) <= LOST * span or standard_errors(gains, [0]) < 2:
            return None
        self._collapsed_at = run.env_steps
        log.warning(
            "%s",
            f"the last policy earns {figure(last.return_mean)}, and that of step {saved['steps']:,} earns "
            f"{figure(best.return_mean)}, so the run hands over the earlier one",
        )
        return replace(best, env_steps=saved["steps"], details={**best.details, "last_return_mean": last.return_mean})

    def write(self, run: Run) -> None:
        """The policy file."""
        best = run.folder / BEST_POLICY_FILE
        save_state(
            run.folder / POLICY_FILE, load_state(best) if self._hands_over_best(run) else run.describe_policies()
        )

    def on_run_start(self, run: Run) -> None:
        if run.stop_reason:
            self.after_update(run)

    def after_update(self, run: Run) -> None:
        if self._hands_over_best(run) and not run.failed:
            run.policy.set_weights(_weights(load_state(run.folder / BEST_POLICY_FILE)))

    def get_state(self) -> int | None:
        return self._collapsed_at

    def set_state(self, state: int | None) -> None:
        self._collapsed_at = state

    def _hands_over_best(self, run: Run) -> bool:
        return self._collapsed_at == run.env_steps and (run.folder / BEST_POLICY_FILE).is_file()

    def _span(self, run: Run) -> float | None:
        """How far the best score lies above the first episodes or the latest, if that is beyond doubt.

        Among rivals a score says as much of the opponents, so a game's policies are handed over as they are.
        """
        if len(run.trainees) > 1 or run.config.self_play or not (run.folder / BEST_POLICY_FILE).is_file():
            return None
        (trainee,) = run.trainees.values()
        score, samples = self._best.score, [] if run.config.teacher else [self._outset.returns, run.lesson_returns]
        if run.config.dataset is not None or trainee.has_other_aims or not math.isfinite(score):
            return None
        samples = [each for each in samples if len(each) > 1]
        is_clear = any(standard_errors([score], each) > 8 for each in samples)
        return score - min(map(fmean, samples)) if is_clear else None


def _weights(saved: dict[str, Any]) -> Any:
    return next(iter(saved["policies"].values()))["weights"]
