import pytest
from training.small_runs import counting, metrics, small, small_ppo, weights

import swath

ONE_ENV = {"envs_per_worker": 1, "fragment_length": 4}
TEN_STEPS = small(counting(lengths=[10], reward=1), steps=12, sampling=ONE_ENV)


class Diary:
    def __init__(self):
        self.seen = []

    def on_run_start(self, run):
        self.seen.append(("start", run.env_steps))

    def after_sampling(self, run, batch):
        self.seen.append(("sampled", batch.num_steps))

    def on_episode_end(self, run, episode):
        self.seen.append(("episode", episode.return_, episode.length, episode.terminated))

    def after_update(self, run, metrics):
        self.seen.append(("updated", metrics["update"]))

    def on_evaluation(self, run, evaluation):
        self.seen.append(("evaluated", evaluation.returns))

    def on_run_end(self, run):
        self.seen.append(("end", run.env_steps))


class Tally:
    def __init__(self, by=1):
        self.by, self.count = by, 0

    def after_update(self, run):
        self.count += self.by
        run.log(tally=self.count)

    def get_state(self):
        return self.count

    def set_state(self, state):
        self.count = state


class InWorkers:
    """Counts on the worker, where `counts` can fetch them."""

    def on_episode_start(self, worker, envs):
        worker.seen["starts"] += len(envs)

    def before_acting(self, worker, view):
        worker.seen["steps"] += view.observations[:, 2].tolist()

    def after_step(self, worker, event):
        worker.seen["reward"] += event.rewards.sum()


class Reporting(swath.Worker):
    def start(self):
        super().start()
        self.seen = {"starts": 0, "steps": [], "reward": 0}

    def report(self):
        return self.seen


def test_an_object_sees_each_stage_in_order_and_an_episode_once_however_it_is_cut(tmp_path):
    swath.train(TEN_STEPS | {"evaluation": {"episodes": 2}}, tmp_path, hooks=[diary := Diary()])
    assert diary.seen == [
        ("start", 0),
        *[("sampled", 4), ("updated", 1), ("sampled", 4), ("updated", 2)],
        *[("sampled", 4), ("episode", 10, 10, True), ("updated", 3)],
        ("evaluated", [10, 10]),
        ("end", 12),
    ]


def test_a_function_runs_at_its_declared_stage_or_that_of_its_name_or_after_each_update(tmp_path):
    seen = []

    def on_episode_end(run, episode):
        seen.append(episode.return_)

    @swath.hook("on_run_end")
    def farewell():
        seen.append("end")

    swath.train(TEN_STEPS, tmp_path, hooks=[farewell, on_episode_end, lambda run: seen.append(run.env_steps)])
    assert seen == [4, 8, 10, 12, "end"]


@pytest.mark.parametrize("backend", ["local", "process"])
def test_worker_hooks_see_each_start_and_step_once(tmp_path, backend):
    seen = []
    sampling = TEN_STEPS["sampling"] | {"backend": backend, "worker_class": Reporting}
    fetch = swath.hook("on_run_end")(lambda run: seen.extend(run.sampler.call("report")))
    swath.train(TEN_STEPS | {"sampling": sampling}, tmp_path, hooks=[InWorkers(), fetch])
    assert seen == [{"starts": 2, "steps": [*range(10), 0, 1], "reward": 12}]


def test_hooks_of_one_class_each_keep_their_state_across_a_resume(tmp_path):
    swath.train(small(steps=32), tmp_path, hooks=[Tally(1), Tally(10)])
    run = swath.resume(tmp_path, 64, hooks=(hooks := [Tally(1), Tally(10)]))
    assert ([hook.count for hook in hooks], run.inexact_resume) == ([4, 40], None)


def test_a_hook_named_in_the_config_comes_back_by_itself(tmp_path):
    swath.train(small(steps=32, hooks=[{f"{__name__}:Tally": {"by": 3}}]), tmp_path)
    swath.resume(tmp_path, 64)
    assert [line["tally"] for line in metrics(tmp_path)] == [3, 6, 9, 12]


def test_resuming_without_a_hook_that_had_state_says_so(tmp_path):
    swath.train(small(steps=32), tmp_path, hooks=[Tally()])
    assert "Tally" in swath.resume(tmp_path, 64).inexact_resume


def test_a_setting_changed_by_a_hook_holds_from_the_next_update_and_after_resuming(tmp_path):
    def anneal(run):
        if run.iterations == 1:
            run.set("learning_rate", {"start": 1, "end": 0, "steps": 128})

    swath.train(small(steps=32), tmp_path, hooks=[anneal])
    swath.resume(tmp_path, 64)
    assert [line["learning_rate"] for line in metrics(tmp_path)] == [0.1, 0.75, 0.625, 0.5]


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_learning_rate_set_to_zero_reaches_the_optimiser(tmp_path, framework):
    seen = []

    def freeze(run):
        seen.append({name: value.tobytes() for name, value in run.policy.get_weights().items()})
        run.set("learning_rate", 0 if run.iterations == 1 else 0.01)

    swath.train(
        small_ppo("CartPole-v1", 48, {"normalize_values": False}, framework=framework, connectors=[]),
        tmp_path,
        hooks=[freeze],
    )
    assert seen[0] == seen[1] != seen[2] == weights(tmp_path)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("learnig_rate", 0.1, "did you mean learning_rate"),
        ("ballast", 1, "not a schedulable setting"),
        *[("learning_rate", bad, "finite number") for bad in (-1, float("nan"), "fast", {"start": 1})],
    ],
)
def test_a_bad_change_of_setting_is_refused(tmp_path, name, value, message):
    with pytest.raises(swath.InputError, match=message):
        swath.train(small(), tmp_path, hooks=[lambda run: run.set(name, value)])


class Misspelt:
    def on_episode_ended(self, run, episode): ...


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ([Misspelt()], "did you mean on_episode_end"),
        ([Tally], "a hook is a function"),
        ([3], "a hook is a function"),
        ([lambda run, batch, metrics: None], "after_update"),
    ],
)
def test_a_hook_that_could_never_run_is_refused_before_anything_is_written(tmp_path, hooks, message):
    with pytest.raises(swath.InputError, match=message):
        swath.train(small(), tmp_path / "run", hooks=hooks)
    assert not (tmp_path / "run").exists()


def test_state_that_is_not_plain_data_is_refused_by_name(tmp_path):
    class Hoarder(Tally):
        def get_state(self):
            return {"seen": {1, 2}}

    with pytest.raises(swath.InputError, match="Hoarder/seen, a set"):
        swath.train(small(), tmp_path, hooks=[Hoarder()])


def test_an_error_in_a_hook_ends_the_run_in_order_and_frees_its_folder(tmp_path):
    with pytest.raises(ZeroDivisionError):
        swath.train(small(), tmp_path, hooks=[lambda run: 1 / (run.iterations - 2), diary := Diary()])
    assert diary.seen[-1] == ("end", 32)
    assert swath.resume(tmp_path).env_steps == 64
