"""The hook that takes a teacher's choices to the workers, and their episodes back."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from swath import seeds
from swath.envs.setters.built_in import RESET_SEED
from swath.episodes.batch import EpisodeSummary
from swath.errors import InputError
from swath.parameters.distributions import check_value, is_number
from swath.parameters.teaching import Level, Teacher, Varied
from swath.sampling.updates import Deal, EnvUpdate
from swath.training.run import Run

FEW_VALUES = 16
"""Up to so many values that a parameter has had are noted one by one, and more as their range."""
_PLAIN = int, float, str, list, tuple, dict, type(None)


class Teach:
    state_name = "teacher"

    def __init__(self, teacher: Teacher, seed: int, config: Mapping[str, Any]) -> None:
        self.teacher, self._rng = teacher, seeds.generator(seed, "teacher")
        self._arguments = repr(sorted((key, x) for key, x in config.items() if key != "name"))
        self._made = {name: repr(x) for name, x in vars(self.teacher).items() if isinstance(x, _PLAIN)}
        """Its attributes as its arguments left them."""
        self._names: list[str] | None = None
        self._episodes: list[EpisodeSummary] = []
        self._deal: Deal | None = None
        self._saved: list[Any] = []

    def on_run_start(self, run: Run) -> None:
        fixed = {
            x.name: x.lessons[0].specs[0] for x in run.config.environment_parameters.curricula if not x.has_lessons
        }
        defaults = run.sampler.call("default_parameters", list(fixed))[0]
        self.teacher.parameters = {name: Varied(defaults[name], spec.distribution) for name, spec in fixed.items()}
        self.teacher.progress = run.progress
        self.teacher.start()
        for state, arguments, made in self._saved:
            changed = [x for x in self._made if arguments != self._arguments and self._made[x] != made.get(x)]
            anew = {name: getattr(self.teacher, name) for name in changed}
            self.teacher.set_state(state)
            vars(self.teacher).update(anew)
        if self._deal is None or run.inexact_resume:  # the levels in hand may be what was wrong, or be out of date
            self._names = None
            self._choose(run, min(run.config.sampling.fragment_length, 4))
        self._announce(run)
        run.sampler.call("default_parameters", [])  # so that a name which the env lacks is refused now

    def on_episode_end(self, run: Run, episode: EpisodeSummary) -> None:
        self._episodes.append(episode)

    def after_update(self, run: Run) -> None:
        episodes, self._episodes, self.teacher.progress = self._episodes, [], run.progress
        self.teacher.observe(episodes)
        most = max(Counter(env for env, _ in {(x.env, x.id_) for x in episodes}).values(), default=0)
        self._choose(run, 1 + most + most // 2)
        if self._deal is not None or self.teacher.lessons != run.lessons:
            self._announce(run)
        for name in self._deal.names if self._deal else ():
            _note(run.notes["published"], name, [x.parameters[name] for x in episodes if name in x.parameters])
        for name, value in self.teacher.metrics().items():
            run.logged.pop(f"teacher/{name}", None)  # the present value, not a mean
            run.log({f"teacher/{name}": value})

    def get_state(self) -> Any:
        own = self.teacher.get_state(), self._arguments, self._made
        return own, self._rng.bit_generator.state, self._deal and tuple(self._deal)

    def set_state(self, state: Any) -> None:
        own, self._rng.bit_generator.state, deal = state
        self._saved, self._deal = [own], deal and Deal(*deal)
        self._names = self._deal.names if self._deal else None

    def _choose(self, run: Run, each: int) -> None:
        """About as many levels for `each` env as it is likely to begin."""
        envs, title = run.sampler.factory.total_envs, type(self.teacher).__name__
        levels = self.teacher.choose(self._rng, each * envs)
        if not isinstance(levels, Sequence) or not all(isinstance(level, Mapping) for level in levels):
            raise InputError(f"{title}.choose must return a list of dicts of parameters, not {levels!r:.80}")
        if not (levels or self._deal):
            return
        if not levels:
            raise InputError(f"{title} chose nothing; a teacher that has begun to choose must go on")
        if (names := self._names) is None:
            names = self._names = list(levels[0])
            plan = run.config.environment_parameters
            for name in (x for each in plan.curricula if each.has_lessons for x in each.names if x in names):
                raise InputError(f"{title} chooses {name}, which also has lessons; leave it to one of them")
        for level in levels:
            if level.keys() != set(names):
                raise InputError(f"{title} chose {list(level)} after {names}; its levels must have the same names")
        number = self._deal.number + 1 if self._deal else 0
        self._deal = Deal(number, names, [_values(title, level, names) for level in levels], envs)

    def _announce(self, run: Run, reset: bool = False) -> None:
        run.lessons = self.teacher.lessons or run.lessons
        run.sampler.publish(env_update=EnvUpdate(lessons=self.teacher.lessons, deal=self._deal, reset=reset))


def _values(title: str, level: Level, names: Sequence[str]) -> list[Any]:
    values = [x.item() if isinstance(x := level[name], np.generic) else x for name in names]
    for name, value in zip(names, values, strict=True):
        check_value(f"{title}'s {name}", value)
    return values


def _note(published: dict[str, Any], name: str, values: list[Any]) -> None:
    """What has been trained on, for `evaluate_grid`."""
    noted = published.setdefault(name, {"ranges": {}, "beside_config": name == RESET_SEED})
    ranges = noted["ranges"] | dict.fromkeys((x, x) for x in values if name != RESET_SEED)
    ends = [end for each in ranges for end in each]
    is_range = len(ranges) > FEW_VALUES or any(low != high for low, high in ranges)
    noted["ranges"] = {(min(ends), max(ends)): None} if is_range and all(map(is_number, ends)) else ranges
