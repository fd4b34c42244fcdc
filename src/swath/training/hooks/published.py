"""The hook that notes the environment parameters that other hooks have had the workers play."""

from typing import Any

from swath.training.run import Run


class NotePublished:
    """By name: the `ranges`, and whether the config's own values were played before them."""

    def on_run_start(self, run: Run) -> None:
        self._plans: list[Any] = [None] * run.sampler.factory.workers

    def after_sampling(self, run: Run) -> None:
        before, self._plans = self._plans, run.sampler.published_parameters
        for plan, earlier in zip(self._plans, before, strict=True):
            for name in plan.names if plan and plan is not earlier else ():
                is_later = run.iterations > 0 or not all(each and name in each.names for each in self._plans)
                noted = run.notes["published"].setdefault(name, {"ranges": {}, "beside_config": is_later})
                noted["ranges"] |= dict.fromkeys(plan.support(name))
