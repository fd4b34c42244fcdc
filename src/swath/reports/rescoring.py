"""Scores that take playing: runs on a held-out grid, and rules as baselines beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from swath.evaluation.grids import score_on_grid
from swath.evaluation.scores import score
from swath.reports.records import EVALUATION, GRID, WORST, Record
from swath.runs.entrants import Entrant
from swath.runs.saved_runs import SavedRun


@dataclass(frozen=True)
class Yardstick:
    """Without a grid, it is each run's own evaluation."""

    grid: Mapping[str, Sequence[Any]] | None = None
    episodes: int | None = None
    worst: bool = False

    @property
    def metric(self) -> str:
        return EVALUATION if self.grid is None else WORST if self.worst else GRID

    def of(self, run: Record, stand_in: Entrant | None = None) -> float:
        """Of a run's policy, or of another in its place. On a grid, all runs play the same seeds."""
        saved = SavedRun.open(run.folder)
        saved = stand_in.in_place_of(saved) if stand_in else saved
        if self.grid is None:
            return score(saved, self.episodes).return_mean
        result = score_on_grid(saved, self.grid, self.episodes, seed=0)
        return result.worst_tenth.value if self.worst else result.return_mean
