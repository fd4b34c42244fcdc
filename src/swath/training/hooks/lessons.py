"""The hook that moves a curriculum on."""

import json
import logging
from dataclasses import asdict
from typing import Any

from swath.episodes.batch import EpisodeSummary
from swath.evaluation.infos import InfoMeans
from swath.files import atomic
from swath.parameters.plan import Plan
from swath.parameters.teacher import LessonTeacher
from swath.sampling.updates import EnvUpdate
from swath.training.run import Run

log = logging.getLogger("swath")


class FollowCurriculum:
    """Logs each curriculum's lesson as `lesson/NAME`, and each advance with its evidence in `lessons.jsonl`."""

    state_name = "curriculum"

    def __init__(self, plan: Plan) -> None:
        self.curriculum = LessonTeacher(plan)
        self._infos = InfoMeans(list(plan.info_keys))
        self._advances: list[dict[str, Any]] = []

    def on_run_start(self, run: Run) -> None:
        self._announce(run, reset=False)

    def on_episode_end(self, run: Run, episode: EpisodeSummary) -> None:
        measures = self._infos.numbers(episode.info)
        lessons = episode.lessons or (-1,) * len(self.curriculum.lessons)  # a worker with another env has none
        policy = episode.policy if len(run.trainees) > 1 else None
        self.curriculum.record(episode.return_, lessons, measures, policy, run.trainees)

    def after_update(self, run: Run) -> None:
        if advances := self.curriculum.advance(run.progress):
            for advance in advances:
                log.info("step %s: %s", f"{run.env_steps:,}", advance)
                self._advances.append({"env_steps": run.env_steps, **asdict(advance)})
            self._announce(run, reset=any(advance.require_reset for advance in advances))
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

    def _announce(self, run: Run, reset: bool) -> None:
        run.lessons = self.curriculum.lessons
        run.sampler.publish(env_update=EnvUpdate(lessons=run.lessons, reset=reset))
        atomic.write_text(run.folder / "lessons.jsonl", "".join(json.dumps(each) + "\n" for each in self._advances))
