"""The hook that moves a curriculum on."""

import json
import logging
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from swath.evaluation.infos import InfoMeans
from swath.files import atomic
from swath.parameters.curricula import LessonTeacher
from swath.parameters.plan import Plan
from swath.training.hooks.teaching import Teach
from swath.training.run import Run

log = logging.getLogger("swath")


class FollowCurriculum(Teach):
    """Logs each curriculum's lesson as `lesson/NAME`, and each advance with its evidence in `lessons.jsonl`."""

    state_name = "curriculum"

    def __init__(self, plan: Plan, policies: Collection[str]) -> None:
        self._infos = InfoMeans(list(plan.info_keys))
        self.curriculum = LessonTeacher(plan, self._infos.numbers, policies)
        self._advances: list[dict[str, Any]] = []
        super().__init__(self.curriculum, seed=0, config={})

    def after_update(self, run: Run) -> None:
        super().after_update(run)
        for curriculum, lesson in zip(self.curriculum.plan.curricula, self.curriculum.lessons, strict=True):
            if curriculum.has_lessons:
                run.logged[f"lesson/{curriculum.name}"] = [lesson, 1]  # the present lesson, not a mean

    def get_state(self) -> dict[str, Any]:
        follows_plan = self.curriculum.ml_agents_rules == self.curriculum.plan.ml_agents_rules
        rules = {"follows_plan": follows_plan, "flags": self._infos.flags}
        return {"curriculum": self.curriculum.get_state(), "advances": self._advances, **rules}

    def set_state(self, state: dict[str, Any]) -> None:
        self.curriculum.set_state(state["curriculum"])
        self._advances, self._infos.flags = state["advances"], state.get("flags", self._infos.flags)
        self.curriculum.ml_agents_rules &= state.get("follows_plan", False)

    def _announce(self, run: Run, reset: bool = False) -> None:
        for advance in self.curriculum.advances:
            log.info("step %s: %s", f"{run.env_steps:,}", advance)
            self._advances.append({"env_steps": run.env_steps, **asdict(advance)})
        super()._announce(run, any(advance.require_reset for advance in self.curriculum.advances))
        atomic.write_text(run.folder / "lessons.jsonl", "".join(json.dumps(each) + "\n" for each in self._advances))
