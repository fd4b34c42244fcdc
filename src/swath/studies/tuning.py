"""`tune`: search for settings with Optuna, and confirm the best on fresh seeds."""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from swath import progress, seeds
from swath.config.plain import flat_settings, to_plain
from swath.config.resolving import ConfigSource, as_given, resolve_config
from swath.config.schema import Config
from swath.errors import InputError, SwathError, require, whole_number
from swath.evaluation.estimates import Estimate, estimate_mean
from swath.evaluation.infos import figure
from swath.files import atomic
from swath.files.documents import read_document
from swath.files.writing import write_document
from swath.runs import changes
from swath.runs.folder import RunFolder
from swath.studies.launching import Launcher, open_launcher, require_options
from swath.studies.trials import MOST_TRIALS, Trial

log = logging.getLogger("swath")
BEST_FILE, STUDY_FILE, TRIAL_FILE = "best.yaml", "study.yaml", "trial.json"
LEADERS, RUNGS, FIRST_RUNG = 3, 10, 3
"""A trial may be pruned after each tenth of its steps, from the third on."""
GIVING_UP = 5
"""After so many trials, if all have failed."""


@dataclass
class Attempt:
    """One trial of the search. Its folder holds this beside the run, which is all that a search needs to go on."""

    number: int
    drawn: dict[str, Any]
    """As Optuna has them."""
    settings: dict[str, Any]
    status: str = "running"
    """Or `finished`, `pruned` or `failed`."""
    score: float | None = None
    rungs: list[float] = field(default_factory=list)
    """Its mean training return after each tenth of its steps."""
    error: str | None = None


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`."""

    best: dict[str, Any]
    """The best settings, by dotted key. It is empty if the unchanged config was best."""
    score: Estimate
    """The mean evaluation return of the best settings, on new seeds that had no part in choosing them."""
    scores: list[float]
    """The evaluation return on each of the seeds behind `score`."""
    config: Path
    """The path of a config file with the best settings."""
    trials: list[Attempt]
    """All trials of the search. The first is the unchanged config."""

    def __repr__(self) -> str:
        return f"Tuning({self.best}, score {self.score})"

    def to_json(self) -> dict[str, Any]:
        trials = [{key: x for key, x in asdict(each).items() if key != "drawn"} for each in self.trials]
        return asdict(self) | {"config": str(self.config), "trials": trials}


def tune(
    config: ConfigSource,
    out: str | os.PathLike[str],
    trials: int,
    space: Mapping[str, Any] | None = None,
    *,
    seeds: int = 3,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    backend: str = "process",
) -> Tuning:
    """Search for hyperparameters: try `trials` settings from `space`, which is `{dotted.key: distribution}` and
    defaults to the algorithm's own search space.

    The three best then each train on `seeds` new seeds, and the winner on as many more, which give its score. Calling
    it again resumes the search. A trial that fails does not stop the others.
    """
    from swath.studies.spaces import Space

    trials, seeds = whole_number(trials, "trials", 1, MOST_TRIALS), whole_number(seeds, "seeds", 1, 1000)
    require_options(backend, jobs)
    root, here, given = RunFolder(out), Path.cwd(), as_given(config, overrides or {})
    base = resolve_config(config, overrides)
    if not base.evaluation.episodes:
        raise InputError("trials are scored by their evaluation, so evaluation.episodes must be above 0")
    search = _Search(given, base, Space.of(space, base), root.path)
    root.require_unused()
    search.require_unchanged()
    with ExitStack() as cleanup:
        launcher = open_launcher([base] * max(trials, LEADERS * seeds), backend, jobs, root, here, cleanup)
        launcher.check([Trial({}, base, root.path / "base" / "seed")])
        atomic.write_text(root.path / STUDY_FILE, write_document(search.identity))
        progress.expect(trials + (min(LEADERS, trials) + 1) * seeds)
        search.run(trials, launcher)
        return search.confirmed(seeds, launcher)


class _Search:
    def __init__(self, given: dict[str, Any], base: Config, space: Any, out: Path) -> None:
        self._given, self._base, self._space, self._out = given, base, space, out
        self.identity = {"config": to_plain(base), "space": {key: {kind: x} for key, (kind, x) in space.given.items()}}
        for key, (_, values) in space.given.items():
            for value in values:
                try:
                    resolve_config(given, {key: value})
                except InputError as error:
                    raise InputError(f"with {key}={value} from the space: {error}") from None
        self._attempts: list[Attempt] = []
        self._asked: dict[int, Any] = {}
        """Optuna's trials, for those attempts that are running."""

    def require_unchanged(self) -> None:
        if (file := self._out / STUDY_FILE).is_file():
            for key, old, new in changes.differences(read_document(file).data, self.identity, every_key=True):
                raise InputError(
                    f"{self._out} has another search: {key} was {old:.80} and is now {new:.80}; choose another folder"
                )

    def run(self, trials: int, launcher: Launcher) -> None:
        self._optuna = optuna = require("optuna", extra="tune")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        files = sorted(self._out.glob(f"trials/*/{TRIAL_FILE}"), key=lambda file: int(file.parent.name))
        self._attempts = [Attempt(**json.loads(file.read_bytes())) for file in files]
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=5, seed=seeds.integer(self._base.seed, "tuning", len(files), bits=32)
        )
        pruner = optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=FIRST_RUNG)
        self._study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
        if not any(each.status == "finished" for each in self._attempts):  # the cause may have been mended
            self._attempts = [Attempt(each.number, each.drawn, each.settings) for each in self._attempts]
        ended = [each for each in self._attempts if each.status != "running"]
        for attempt in ended:
            self._ask(attempt)
            self._tell(attempt)
        progress.advance(len(ended))
        for trial in launcher.train(self._upcoming(trials), self._is_hopeless):
            self._conclude(self._attempts[int(trial.folder.name)], trial)
            outcomes = [each.status for each in self._attempts if each.status != "running"]
            if len(outcomes) >= GIVING_UP and set(outcomes) == {"failed"}:
                break
        if not any(each.status == "finished" for each in self._attempts):
            first = next(each for each in self._attempts if each.error)
            raise SwathError(f"no trial has finished; the first, in {self._folder(first.number)}: {first.error}")

    def confirmed(self, count: int, launcher: Launcher) -> Tuning:
        """The best score of several is too high on average, however fresh its seeds. So the winner gets more."""
        finished = [each for each in self._attempts if each.status == "finished"]
        leaders = sorted(finished, key=lambda each: -(each.score or 0))[:LEADERS]
        log.info("confirming trial%s %s", "s" * (len(leaders) > 1), ", ".join(str(each.number) for each in leaders))
        scores = self._scores(leaders, range(MOST_TRIALS, MOST_TRIALS + count), launcher)
        if not (whole := [each for each in leaders if len(scores[each.number]) == count]):
            raise SwathError(
                f"each of the best trials failed on a new seed; see the logs in {self._out / 'confirming'}"
            )
        best = max(whole, key=lambda each: fmean(scores[each.number]))
        atomic.write_text(file := self._out / BEST_FILE, write_document(to_plain(as_given(self._given, best.settings))))
        final = self._scores([best], range(2 * MOST_TRIALS, 2 * MOST_TRIALS + count), launcher)[best.number]
        if len(final) < count:
            raise SwathError(f"the settings in {file} failed on a new seed; see the logs in {self._out / 'confirming'}")
        return Tuning(best.settings, estimate_mean(final), final, file, self._attempts)

    def _upcoming(self, trials: int) -> Iterator[Trial]:
        """Each is drawn only when there is room for it, and so knows of all that have ended."""
        for number in range(max(trials, len(self._attempts))):
            if number == len(self._attempts):
                self._attempts.append(Attempt(number, self._first_guess() if number == 1 else {}, {}))
            if (attempt := self._attempts[number]).status != "running":
                continue
            self._ask(attempt)
            self._save(attempt)
            try:
                trial = self._trial(attempt, number, self._folder(number))
            except InputError as error:  # settings that are each right may not go together
                self._conclude(attempt, Trial({}, self._base, self._folder(number), "failed", str(error)))
            else:
                yield trial

    def _first_guess(self) -> dict[str, Any]:
        """What the algorithm would have had, were it given no settings."""
        algorithm = {"name": type(self._base.algorithm)}
        with suppress(InputError):
            plain = flat_settings(to_plain(resolve_config(self._given | {"algorithm": algorithm})))
            starts = {key.removesuffix(".start"): x for key, x in plain.items() if key.endswith(".start")}
            if (guess := self._space.place_of(plain | starts)) != self._space.place_of(
                flat_settings(to_plain(self._base))
            ):
                return guess  # type: ignore[no-any-return]
        return {}

    def _ask(self, attempt: Attempt) -> None:
        """The first trial has nothing drawn, so it teaches the sampler nothing, but it is one to be pruned by."""
        if attempt.drawn:
            self._study.enqueue_trial(attempt.drawn)
        asked = self._asked[attempt.number] = self._study.ask(self._space.distributions if attempt.number else {})
        attempt.drawn, attempt.settings = asked.params, self._space.settings(asked.params)
        for rung, value in enumerate(attempt.rungs, 1):
            asked.report(value, rung)

    def _tell(self, attempt: Attempt) -> None:
        states = self._optuna.trial.TrialState
        # The sampler would learn nothing from a failure that it was told of as such, and try the same again.
        state = states.COMPLETE if attempt.status == "finished" else states.PRUNED
        self._study.tell(self._asked.pop(attempt.number), attempt.score, state)

    def _is_hopeless(self, trial: Trial) -> bool:
        attempt = self._attempts[int(trial.folder.name)]
        if self._climb(attempt, trial) and attempt.number and self._asked[attempt.number].should_prune():
            attempt.status = "pruned"
        return attempt.status == "pruned"

    def _climb(self, attempt: Attempt, trial: Trial) -> bool:
        """Whether it has reached a further rung. Where training returns say nothing of a policy, there are none."""
        config, before = trial.config, len(attempt.rungs)
        task_moves = config.policies or config.environment_parameters.has_curriculum
        if task_moves or not config.returns_judge_policy or not config.stop.steps:
            return False
        for line in RunFolder(trial.folder).read_metrics():
            reached = min(RUNGS * line["env_steps"] // config.stop.steps, RUNGS - 1)
            while len(attempt.rungs) < reached and "episode_return_mean" in line:
                attempt.rungs.append(line["episode_return_mean"])
                self._asked[attempt.number].report(attempt.rungs[-1], len(attempt.rungs))
        return len(attempt.rungs) > before

    def _conclude(self, attempt: Attempt, trial: Trial) -> None:
        if trial.status != "failed":
            self._climb(attempt, trial)
            attempt.status, attempt.score = "finished", _score(trial.folder)
        elif attempt.status != "pruned":
            attempt.status, attempt.error = "failed", trial.error
        self._tell(attempt)
        self._save(attempt)
        progress.advance()
        outcome = attempt.status if attempt.score is None else figure(attempt.score)
        words = ", ".join(f"{key.removeprefix('algorithm.')} {x}" for key, x in attempt.settings.items())
        log.info("trial %d: %s, with %s", attempt.number, outcome, words or "the config as it is")

    def _scores(self, attempts: Sequence[Attempt], offsets: range, launcher: Launcher) -> dict[int, list[float]]:
        runs = {
            each.number: [
                self._trial(each, n, self._out / "confirming" / f"{each.number}" / f"seed-{self._base.seed + n}")
                for n in offsets
            ]
            for each in attempts
        }
        for _ in launcher.train(trial for own in runs.values() for trial in own):
            progress.advance()
        return {number: [_score(x.folder) for x in own if x.status != "failed"] for number, own in runs.items()}

    def _trial(self, attempt: Attempt, offset: int, folder: Path) -> Trial:
        return Trial(
            attempt.settings, resolve_config(self._given, attempt.settings | {"seed": self._base.seed + offset}), folder
        )

    def _folder(self, number: int) -> Path:
        return self._out / "trials" / str(number)

    def _save(self, attempt: Attempt) -> None:
        self._folder(attempt.number).mkdir(parents=True, exist_ok=True)
        atomic.write_text(self._folder(attempt.number) / TRIAL_FILE, json.dumps(asdict(attempt)))


def _score(folder: Path) -> float:
    return float(RunFolder(folder).read_metrics()[-1]["evaluation_return_mean"])
