"""The hook that evaluates the policy during and after training."""

from swath.training.evaluation import evaluate_policies
from swath.training.hooks.periods import Every
from swath.training.run import INTERRUPTED, Run


class Evaluate:
    """It uses envs and random streams of its own, so it leaves training as it would have been."""

    def on_run_start(self, run: Run) -> None:
        self._every = Every(run.config.evaluation.every, run.env_steps)

    def after_update(self, run: Run) -> None:
        if self._every.due(run.env_steps) or run.stop_reason not in (None, INTERRUPTED):
            self._evaluate(run)

    def _evaluate(self, run: Run) -> None:
        policies = {name: role.trainer.policy for name, role in run.roles.items()}
        run.mid_update = False  # an env that fails here must not cost the training
        run.evaluation = evaluate_policies(policies, run.config, lessons=run.lessons)
        run.mid_update = True
        run.log(evaluation_return_mean=run.evaluation.return_mean, evaluation_length_mean=run.evaluation.length_mean)
        run.log({f"evaluation_info/{key}": value for key, value in run.evaluation.info_means.items()})
        run.log({f"evaluation_{key}": value for key, value in run.evaluation.details.items()})
        run.call("on_evaluation", run.evaluation)
