"""`Variation`: which parameters and task each of a worker's envs has, and when they change."""

from typing import Any

import numpy as np

from swath.envs.group import EnvGroup
from swath.envs.setters.binding import bind, require_kept, task_setter
from swath.errors import InputError
from swath.nested import Array
from swath.parameters.draws import Draws
from swath.parameters.plan import Plan, merge_plans
from swath.sampling.updates import EnvUpdate


class Variation:
    """Sets each env's parameters just before its reset, and remembers them for the episode's record."""

    def __init__(self, envs: EnvGroup, plan: Plan, seed: int, generation: int) -> None:
        self._envs = envs
        self._draws = Draws(plan, seed, envs.indices, generation)
        self._overrides = Draws(Plan(), seed, envs.indices, generation)
        self.interval = plan.interval
        self._total_envs = envs.count  # until a step tells of other workers
        self._sums, self._follows_plan = plan.sum_over_envs, True  # a state of the first format always sums
        self.truncates = bool(plan and plan.interval) and not plan.wait_for_reset
        self.period = 0
        """With an interval: how many have passed."""
        self._clock = 0
        self._began_in = np.zeros(envs.count, np.int64)
        """The period of each env's latest reset."""
        self.values: list[dict[str, Any]] = [{} for _ in range(envs.count)]
        self._task: Any = None
        self._task_setters: dict[int, Any] = {}
        """Of the envs that have yet to be given the task."""
        self._unchecked = False
        """Whether it is yet to be seen that a reset keeps the values."""
        self._bind(Plan())

    def set_clock(self, steps: int) -> None:
        """`steps` have been taken in all workers together. Between orders, each worker can only reckon."""
        self._clock = steps
        if self.interval:
            self.period = steps // (self.interval if self._sums else self.interval * self._total_envs)

    def tick(self, steps: int) -> bool:
        """Count the step that the envs are about to take. Returns whether it must end their episodes."""
        if steps != self._total_envs and not self._sums:
            self._total_envs = steps
            self.set_clock(self._clock)
            self._began_in[:] = self.period
        self.set_clock(self._clock + steps)
        return self.truncates and bool((self._began_in[self._envs.playing] != self.period).any())

    def update(self, update: EnvUpdate) -> None:
        if update.parameters:
            merged = merge_plans(self._overrides.plan, update.parameters)
            self._bind(merged)
            counts = self._overrides.get_state()["counts"]
            self._overrides = Draws(merged, self._draws.seed, self._envs.indices, self._draws.generation)
            self._overrides.set_state(self._overrides.get_state() | {"counts": counts})
        if update.task is not None:
            setters = [task_setter(env) for env in self._simulators("tasks")]
            if None in setters:
                raise InputError(f"{self._envs.name} has no method set_task, so it cannot take a task")
            self._task, self._task_setters = update.task, dict(enumerate(setters))
            self._envs.before_reset = self._before_reset
        if update.lessons is not None and self._draws.plan:  # another env has no lessons
            self._draws.set_lessons(update.lessons)

    def records(self, envs: Array) -> list[tuple[dict[str, Any], tuple[int, ...]]]:
        """The parameters and lessons of the episodes that these envs have just begun, if anything varies."""
        if self._unchecked:
            self._unchecked = False
            require_kept(self._envs.envs[envs[0]], self.values[envs[0]])
        return [(self.values[env], self._draws.lessons) for env in envs.tolist()] if self._names else []

    def apply(self, env: int, values: dict[str, Any]) -> dict[str, Any] | None:
        """Give one env these values, and return the options for its reset."""
        self.values[env] = values
        return self._setters[env](values) if values else None

    def get_state(self) -> dict[str, Any]:
        return {
            "draws": self._draws.get_state(),
            "overrides": (self._overrides.plan.to_config(), self._overrides.get_state()),
            "values": list(self.values),
            "began_in": self._began_in.copy(),
            "counting": (self._total_envs, self._follows_plan),
        }

    def fits(self, state: dict[str, Any]) -> bool:
        return len(state["draws"]["lessons"]) == len(self._draws.plan.curricula)

    def set_state(self, state: dict[str, Any]) -> None:
        self._draws.set_state(state["draws"])
        self.values, (plan, draws) = list(state["values"]), state["overrides"]
        self._began_in[:] = state["began_in"]
        self._total_envs, self._follows_plan = state.get("counting", (1, False))
        self._sums |= not self._follows_plan
        if plan:
            self.update(EnvUpdate.of(plan))
            self._overrides.set_state(draws)

    def _bind(self, overrides: Plan) -> None:
        names = list(dict.fromkeys((*self._draws.plan.names, *overrides.names)))
        if names:
            simulators = self._simulators("environment parameters")
            (overrides or self._draws.plan).check_values(simulators[0])
            self._setters = [bind(env, names) for env in simulators]
            self._envs.before_reset = self._before_reset
        self._names, self._unchecked = names, bool(names)

    def _simulators(self, what: str) -> Any:
        if not self._envs.envs:
            raise InputError(
                f"{self._envs.name} resets its envs by itself, so it cannot take {what}; use separate envs"
            )
        return self._envs.envs

    def _before_reset(self, env: int) -> dict[str, Any] | None:
        if env in self._task_setters:
            self._task_setters.pop(env)(self._task)
        self._began_in[env] = self.period
        values = self._draws.for_period(self.period) if self.interval else self._draws.for_env(env)
        return self.apply(env, values | self._overrides.for_env(env) if self._overrides.plan.curricula else values)
