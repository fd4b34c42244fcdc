"""The hook that evaluates the policy during and after training."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from swath.errors import SwathError
from swath.evaluation.scores import Evaluation, beside_held_out, evaluation_factory, evaluator
from swath.runs.saved_runs import with_room_for
from swath.sampling.updates import EnvUpdate
from swath.training.hooks.hand_over import HandOver
from swath.training.hooks.outset import standard_errors
from swath.training.hooks.periods import Every
from swath.training.run import INTERRUPTED, Run


class Evaluate:
    """It uses envs and random streams of its own, so it leaves training as it would have been.

    `save` takes a checkpoint, since the last evaluation may hang or be killed.
    """

    concludes_run = True

    def __init__(self, save: Callable[[Run], None], hand_over: HandOver) -> None:
        self._save, self._hand_over = save, hand_over

    def on_run_start(self, run: Run) -> None:
        self._every = Every(run.config.evaluation.every, run.env_steps)

    def after_update(self, run: Run) -> None:
        is_last = run.stop_reason not in (None, INTERRUPTED)
        if not (self._every.due(run.env_steps) or is_last) or run.failed:
            return
        if is_last:
            self._save(run)
        evaluation = latest = replace(self._play(run, is_last), env_steps=run.env_steps)
        if is_last and (best := self._hand_over.choose(run, latest, lambda: self._play(run, is_last))):
            evaluation = best
        elif is_last and _falls_short(evaluation, run):
            sampled = self._play(run, is_last, sampled=True).return_mean
            evaluation = latest = replace(evaluation, details={**evaluation.details, "sampled_return_mean": sampled})
        run.evaluation = evaluation
        run.log(evaluation_return_mean=evaluation.return_mean, evaluation_length_mean=evaluation.length_mean)
        run.log(
            {f"evaluation_{key}": value for key, value in {**evaluation.infos.metrics, **evaluation.details}.items()}
        )
        run.call("on_evaluation", latest)

    @staticmethod
    def _play(run: Run, is_last: bool, sampled: bool = False) -> Evaluation:
        """A simulator may allow only as many open copies as training has. Then those make way."""
        config = with_room_for(run.config, max(trainee.longest for trainee in run.trainees.values()))
        policies = {name: trainee.trainer.policy for name, trainee in run.trainees.items()}
        factory = evaluation_factory(config, config.evaluation.episodes, env=run.sampler.factory.env)
        has_envs = config.dataset is None
        if is_last and has_envs and config.sampling.envs_per_worker == 1 and not factory.is_stock:
            run.sampler.call("suspend")
        with ExitStack() as stack:
            try:
                play = stack.enter_context(evaluator(policies, config, factory, sampled))
            except SwathError:
                if not has_envs:
                    raise
                run.sampler.call("suspend")
                play = stack.enter_context(evaluator(policies, config, factory, sampled))
            stack.callback(setattr, run, "wait", None)
            run.wait = 0.0
            return beside_held_out(play, config, config.evaluation.episodes, EnvUpdate(lessons=run.lessons))


def _falls_short(greedy: Evaluation, run: Run) -> bool:
    """Whether policies that could sample play over three standard errors worse than they did in training."""
    samples = any(not getattr(trainee.trainer.policy, "is_greedy", True) for trainee in run.trainees.values())
    if not samples or not run.config.returns_judge_policy or len(run.lesson_returns) < 2:
        return False
    return standard_errors(run.lesson_returns, greedy.returns) > 3
