"""`Variation`: which parameters and task each of a worker's envs has, and when they change."""

from typing import Any

from swath.envs.group import EnvGroup
from swath.envs.parameters.draws import Draws
from swath.envs.parameters.plan import Plan, merge_plans
from swath.envs.parameters.simulators import bind
from swath.errors import InputError
from swath.nested import Array
from swath.sampling.updates import EnvUpdate


class Variation:
    """Sets each env's parameters just before its reset, and remembers them for the episode's record."""

    def __init__(self, envs: EnvGroup, plan: Plan, seed: int, generation: int) -> None:
        self._envs, self._seed, self._generation = envs, seed, generation
        self._draws = Draws(plan, seed, envs.indices, generation)
        self._overrides = Draws(Plan(), seed, envs.indices, generation)
        self.interval = plan.interval
        self.truncates = bool(plan.interval) and not plan.wait_for_reset
        self.period = 0
        """With an interval: how many have passed."""
        self.values: list[dict[str, Any]] = [{} for _ in range(envs.count)]
        self._task: Any = None
        self._needs_task: set[int] = set()
        self._bind()

    def update(self, update: EnvUpdate) -> None:
        if update.parameters:
            merged = merge_plans(self._overrides.plan, update.parameters)
            self._bind(merged.names)
            counts = self._overrides.get_state()["counts"]
            self._overrides = Draws(merged, self._seed, self._envs.indices, self._generation)
            self._overrides.set_state(self._overrides.get_state() | {"counts": counts})
        if update.task is not None:
            if not all(env.has_wrapper_attr("set_task") for env in self._simulators("tasks")):
                raise InputError(f"{self._envs.name} has no method set_task, so it cannot take a task")
            self._task, self._needs_task = update.task, set(range(self._envs.count))
            self._envs.before_reset = self._before_reset
        if update.lessons is not None:
            self._draws.set_lessons(update.lessons)

    def records(self, envs: Array) -> list[tuple[dict[str, Any], tuple[int, ...]]]:
        """The parameters and lessons of the episodes that these envs have just begun, if anything varies."""
        return [(self.values[env], self._draws.lessons) for env in envs.tolist()] if self._names else []

    def apply(self, env: int, values: dict[str, Any]) -> dict[str, Any] | None:
        """Give one env these values, and return the options for its reset."""
        self.values[env] = values
        return self._setters[env](values) if values else None

    def get_state(self) -> dict[str, Any]:
        overrides = self._overrides.plan.to_config(), self._overrides.get_state()
        return {"draws": self._draws.get_state(), "values": self.values, "overrides": overrides}

    def set_state(self, state: dict[str, Any]) -> None:
        self._draws.set_state(state["draws"])
        self.values, (plan, draws) = list(state["values"]), state["overrides"]
        if plan:
            self.update(EnvUpdate.of(plan))
            self._overrides.set_state(draws)

    def _bind(self, overridden: tuple[str, ...] = ()) -> None:
        names = list(dict.fromkeys((*self._draws.plan.names, *overridden)))
        if names:
            self._setters = [bind(env, names) for env in self._simulators("environment parameters")]
            self._envs.before_reset = self._before_reset
        self._names = names

    def _simulators(self, what: str) -> Any:
        if not self._envs.envs:
            raise InputError(
                f"{self._envs.name} resets its envs by itself, so it cannot take {what}; use separate envs"
            )
        return self._envs.envs

    def _before_reset(self, env: int) -> dict[str, Any] | None:
        if env in self._needs_task:
            self._needs_task.remove(env)
            self._envs.envs[env].get_wrapper_attr("set_task")(self._task)
        values = self._draws.for_period(self.period) if self.interval else self._draws.for_env(env)
        return self.apply(env, values | self._overrides.for_env(env) if self._overrides.plan else values)
