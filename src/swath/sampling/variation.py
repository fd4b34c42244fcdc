"""`Variation`: which parameters and task each of a worker's envs has, and when they change."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from swath.envs.group import EnvGroup
from swath.envs.setters.binding import applied_by_swath, defaults_of, require_kept, task_setter
from swath.envs.setters.built_in import DISTURBANCES, RESET_SEED
from swath.episodes.fragments import Records
from swath.errors import InputError
from swath.nested import Array
from swath.parameters.draws import Draws
from swath.parameters.plan import Plan, merge_plans
from swath.sampling.updates import Deal, EnvUpdate


class Upcoming(NamedTuple):
    """What the resets in the next `T` steps will be given."""

    own: dict[str, Array]
    """`(envs, T)`: each env's values for one episode after another."""
    shared: dict[str, Array]
    """`(T,)`: the values for any episode that begins just before each step."""
    periods: Array
    truncates: Array
    """`(T,)`: whether a step ends every episode."""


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
        self._lessons = [self._draws.lessons] * envs.count
        """Those that each env's values were drawn in. A vector env draws a step before its episode begins."""
        self._task: Any = None
        self._task_setters: dict[int, Any] = {}
        """Of the envs that have yet to be given the task."""
        self._unchecked = False
        """Whether it is yet to be seen that a reset keeps the values."""
        self._periods: dict[int, dict[str, Any]] = {}
        """The values of the periods that `ahead` has looked into."""
        self._deal: Deal | None = None
        self._turns = np.zeros(envs.count, np.int64)
        """How many of the deal's levels each env has had."""
        self.built_in: list[str] = []
        """Those of the parameters that Swath applies itself."""
        self._bind(Plan())
        self.defaults = defaults_of(envs.simulator, plan.names)
        """The env's own values, from before it was given any."""

    def set_clock(self, steps: int) -> None:
        """`steps` have been taken in all workers together. Between orders, each worker can only reckon."""
        self._clock = steps
        if self.interval:
            self.period = steps // (self.interval if self._sums else self.interval * self._total_envs)

    def tick(self, steps: int, playing: Array) -> bool:
        """Count the step that these envs are about to take. Returns whether it must end their episodes."""
        if steps != self._total_envs and not self._sums:
            self._total_envs = steps
            self.set_clock(self._clock)
            self._began_in[:] = self.period
        self.set_clock(self._clock + steps)
        return self.truncates and bool((self._began_in[playing] != self.period).any())

    def ahead(self, steps: int, total_envs: int) -> Upcoming:
        """Count `steps` steps of all envs beforehand. `catch_up` then says which episodes have begun in them."""
        periods, truncates, shared = np.zeros(steps, int), np.zeros(steps, bool), {}
        if self.interval:
            self._began_in[self._envs.waiting], everyone = self.period, np.arange(self._envs.count)
            for step in range(steps):
                periods[step], truncates[step] = self.period, self.tick(total_envs, everyone)
                if truncates[step]:
                    self._began_in[:] = self.period
            rows = list(map(self._shared, periods.tolist()))
            shared = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        own = self._draws.ahead(steps) if self._draws.plan and not self.interval else {}
        if deal := self._deal:
            places = deal.places(np.array(self._envs.indices)[:, None], self._turns[:, None] + np.arange(steps))
            own |= {name: column[places] for name, column in _columns(deal).items()}
        own |= self._overrides.ahead(steps) if self._overrides.plan else {}
        for name, column in (shared | own).items():
            self._envs.check_values(name, column)
        return Upcoming(own, shared, periods, truncates)

    def catch_up(self, envs: Array, periods: Array) -> Records:
        """Draw for the episodes that these envs began in these periods, and return their records."""
        records: Records = []
        for env, period in zip(envs.tolist(), periods.tolist(), strict=True) if self._names else ():
            self.values[env] = self._next_values(env, period)
            records.append((self.values[env], self._draws.lessons))
        self._periods.clear()
        return records

    def update(self, update: EnvUpdate) -> None:
        if update.deal and not (self._deal and self._deal.number == update.deal.number):
            try:
                for name, column in _columns(update.deal).items():
                    self._envs.check_values(name, column)
            except InputError as error:
                raise InputError(f"the env cannot take what the teacher chose: {error}") from None
            names, self._deal, self._turns[:] = self._deal and self._deal.names, update.deal, 0
            if names != update.deal.names:
                self._bind(self._overrides.plan)
        if update.parameters:
            merged = merge_plans(self._overrides.plan, update.parameters)
            self._bind(merged)
            counts = self._overrides.get_state()["counts"]
            self._overrides = Draws(merged, self._draws.seed, self._envs.indices, self._draws.generation)
            self._overrides.set_state(self._overrides.get_state() | {"counts": counts})
        if update.task is not None:
            setters = [task_setter(env) for env in self._envs.envs]
            if not setters:
                raise InputError(f"{self._envs.name} is stepped as one batch, so it cannot take tasks")
            if None in setters:
                raise InputError(f"{self._envs.name} has no method set_task, so it cannot take a task")
            self._task, self._task_setters = update.task, dict(enumerate(setters))
            self._envs.before_reset = self._before_reset
        if update.lessons is not None and self._draws.plan:  # another env has no lessons
            self._draws.set_lessons(update.lessons)

    def records(self, envs: Array) -> Records:
        """The parameters and lessons of the episodes that these envs have just begun, if anything varies."""
        if self._unchecked and self._envs.envs:
            self._unchecked = False
            require_kept(self._envs.envs[envs[0]], self.values[envs[0]])
        return [(self.values[env], self._lessons[env]) for env in envs.tolist()] if self._names else []

    def linked(self, shown: Sequence[str]) -> list[str]:
        """The parameters that a policy's link needs, if it is shown these."""
        return list(dict.fromkeys([*(name for name in self.built_in if name in DISTURBANCES), *shown]))

    def columns(self, names: Sequence[str], envs: Array) -> dict[str, Array]:
        """These envs' present values. A parameter that nothing sets has the env's own."""
        rows = [self.values[env] for env in envs.tolist()]
        return {name: np.array([row[name] if name in row else self.default(name) for row in rows]) for name in names}

    def default(self, name: str) -> Any:
        if name not in self.defaults:
            self.defaults[name] = defaults_of(self._envs.simulator, [name])[name]
        if self.defaults[name] is None:
            raise InputError(f"the policy sees the parameter {name}, which has no value; set it")
        return self.defaults[name]

    def apply(self, env: int, values: dict[str, Any]) -> dict[str, Any] | None:
        """Give one env these values, and return the options for its reset."""
        self.values[env] = values
        if RESET_SEED in values and RESET_SEED in self.built_in:
            self._envs.reset_seeds[env] = int(values[RESET_SEED])
        return self._setters[env](values) if values else None

    def get_state(self) -> dict[str, Any]:
        return {
            "draws": self._draws.get_state(),
            "overrides": (self._overrides.plan.to_config(), self._overrides.get_state()),
            "values": list(self.values),
            "lessons": np.array(self._lessons, np.int64),
            "deal": self._deal and (tuple(self._deal), self._turns.copy()),
            "began_in": self._began_in.copy(),
            "counting": (self._total_envs, self._follows_plan),
        }

    def fits(self, state: dict[str, Any]) -> bool:
        return len(state["draws"]["lessons"]) == len(self._draws.plan.curricula)

    def set_state(self, state: dict[str, Any]) -> None:
        self._draws.set_state(state["draws"])
        self.values, (plan, draws) = list(state["values"]), state["overrides"]
        self._began_in[:] = state["began_in"]
        self._lessons = list(map(tuple, state["lessons"].tolist())) if "lessons" in state else self._lessons
        self._total_envs, self._follows_plan = state.get("counting", (1, False))
        self._sums |= not self._follows_plan
        if dealt := state.get("deal"):
            self.update(EnvUpdate(deal=Deal(*dealt[0])))
            self._turns[:] = dealt[1]
        if plan:
            self.update(EnvUpdate.of(plan))
            self._overrides.set_state(draws)

    def _bind(self, overrides: Plan) -> None:
        names = list(
            dict.fromkeys((*self._draws.plan.names, *(self._deal.names if self._deal else ()), *overrides.names))
        )
        if names:
            (overrides or self._draws.plan).check_values(self._envs.simulator)
            self._setters, self.built_in = self._envs.setters(names), applied_by_swath(self._envs.simulator, names)
            self._envs.before_reset = self._before_reset
        self._names, self._unchecked = names, bool(names)

    def _before_reset(self, env: int) -> dict[str, Any] | None:
        if env in self._task_setters:
            self._task_setters.pop(env)(self._task)
        self._began_in[env], self._lessons[env] = self.period, self._draws.lessons
        return self.apply(env, self._next_values(env, self.period))

    def _next_values(self, env: int, period: int) -> dict[str, Any]:
        if self.interval:
            values = self._periods.get(period) or self._draws.for_period(period)
        else:
            values = self._draws.for_env(env)
        if deal := self._deal:
            level = deal.levels[deal.places(self._envs.indices[env], self._turns[env])]
            values, self._turns[env] = values | dict(zip(deal.names, level, strict=True)), self._turns[env] + 1
        return values | self._overrides.for_env(env) if self._overrides.plan.curricula else values

    def _shared(self, period: int) -> dict[str, Any]:
        if period not in self._periods:
            self._periods[period] = self._draws.for_period(period)
        return self._periods[period]


def _columns(deal: Deal) -> dict[str, Array]:
    return dict(zip(deal.names, map(np.array, zip(*deal.levels, strict=True)), strict=True))
