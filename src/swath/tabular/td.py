"""`TD`: temporal-difference updates of a table, over n steps or with eligibility traces."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from swath.tabular.traces import Traces
from swath.tabular.values import Rows, TableStep, TableValues

Worth = Sequence[Callable[[list[float]], float]]
"""For each env: what a state is worth, from the values of its legal actions."""


@dataclass(slots=True)
class _Episode:
    id_: Any
    waiting: list[TableStep] = field(default_factory=list)
    """The steps whose targets are not known yet, oldest first."""
    traces: Traces = field(default_factory=Traces)
    postponed: list[tuple[Rows, float]] = field(default_factory=list)


@dataclass
class TD:
    """What an episode needs from its past is kept here until it ends, so a cut changes nothing."""

    gamma: float
    n_step: int = 1
    lambda_: float = 0.0
    replacing: bool = False
    samples_next_action: bool = False
    """Sarsa: wait for the next action and bootstrap from its value. After a time-out there is none."""
    stops_at_exploration: bool = False
    """Watkins's cut: nothing that follows an action that is not greedy counts for the steps before it."""
    online: bool = True
    """Otherwise an episode's changes wait for its end."""
    _running: dict[tuple[int, str], _Episode] = field(default_factory=dict, init=False)

    def learn(self, values: TableValues, steps: Iterable[TableStep], rate: float, worth: Worth) -> list[float]:
        """Update `values`, and return the error of each update."""
        self._values, self._rate, self._worth, errors = values, rate, worth, list[float]()
        self._errors, running = errors, self._running
        if self.n_step == 1 and self.online and not (self.lambda_ or self.samples_next_action):  # no past is needed
            for step in steps:
                errors.append(error := step.reward + self.gamma * self._after(step) - values.of(step.entries))
                values.move(step.entries, rate * error)
            return errors
        for step in steps:
            episode = running.get(step.player)
            if episode is None or episode.id_ != step.episode:
                if episode is not None:  # abandoned, as when its worker was replaced
                    self._finish(episode)
                episode = running[step.player] = _Episode(step.episode)
            waiting = episode.waiting

            if self.samples_next_action:
                if len(waiting) >= self.n_step:
                    self._update_oldest(episode, values.of(step.entries))
            elif self.stops_at_exploration and (waiting or (self.lambda_ and episode.traces)):
                best = max(values.options(step.state, step.legal))
                if values.options(step.state)[step.action] < best:
                    self._update_all(episode, best)

            waiting.append(step)
            if step.terminated or step.truncated:
                self._finish(running.pop(step.player))
            elif len(waiting) >= self.n_step and not self.samples_next_action:
                self._update_oldest(episode, self._after(step))
        return errors

    def get_state(self) -> dict[tuple[int, str], Any]:
        return {
            player: (each.id_, list(each.waiting), each.traces.get_state(), list(each.postponed))
            for player, each in self._running.items()
        }

    def set_state(self, state: dict[tuple[int, str], Any]) -> None:
        self._running = {}
        for player, (id_, waiting, traces, postponed) in state.items():
            self._running[player] = _Episode(id_, [TableStep(*step) for step in waiting], postponed=list(postponed))
            self._running[player].traces.set_state(traces)

    def _after(self, step: TableStep) -> float:
        if step.terminated:
            return 0.0
        return self._worth[step.player[0]](self._values.options(step.next_state, step.next_legal))

    def _finish(self, episode: _Episode) -> None:
        if episode.waiting:
            self._update_all(episode, self._after(episode.waiting[-1]))
        for entries, change in episode.postponed:
            self._apply(episode, entries, change)

    def _update_all(self, episode: _Episode, later: float) -> None:
        while episode.waiting:
            self._update_oldest(episode, later)
        episode.traces.clear()

    def _update_oldest(self, episode: _Episode, later: float) -> None:
        """`later` is the value of what follows the waiting steps."""
        for step in reversed(episode.waiting):
            later = step.reward + self.gamma * later
        entries = episode.waiting.pop(0).entries
        self._errors.append(error := later - self._values.of(entries))
        if self.online:
            self._apply(episode, entries, self._rate * error)
        else:
            episode.postponed.append((entries, self._rate * error))

    def _apply(self, episode: _Episode, entries: Rows, change: float) -> None:
        if self.lambda_:
            episode.traces.visit(entries, self.gamma * self.lambda_, self.replacing)
            episode.traces.add_to(self._values.flat, change / len(entries))
        else:
            self._values.move(entries, change)
