import pytest
from training.small_runs import checkpoints, contents, counting, metrics, small

import swath
from swath import StopAfterEpisodes, StopAfterSteps, StopAtReturn, StopWithoutImprovement
from swath.files.states import load_state

# Each update takes 16 steps, in which four episodes end with a return of 4.
ENV = counting(lengths=[4], reward=1)


@pytest.mark.parametrize(
    ("stop", "steps", "reason"),
    [
        ({"steps": 17}, 32, "17 steps"),
        ({"episodes": 12}, 48, "12 episodes"),
        ({"seconds": 1e-9}, 16, "seconds"),
        ({"return_mean": 4}, 400, "return of 4"),
        ({"return_mean": 4.1}, 480, "480 steps"),
        ({"patience": 40}, 448, "no improvement"),
        ({"episodes": 5, "patience": 40}, 32, "5 episodes"),
    ],
)
def test_the_first_condition_of_the_config_to_be_met_ends_the_run(tmp_path, stop, steps, reason):
    run = swath.train(small(ENV, 480, stop=stop), tmp_path)
    assert run.env_steps == steps == metrics(tmp_path)[-1]["env_steps"] == max(checkpoints(tmp_path))
    assert reason in run.stop_reason


@pytest.mark.parametrize(
    ("condition", "steps"),
    [
        (StopAfterSteps(80) | StopAfterEpisodes(8), 32),
        (StopAfterSteps(80) & StopAfterEpisodes(8), 80),
        ((StopAtReturn(5, episodes=1) | StopAfterSteps(48)) & StopAtReturn(4, episodes=1), 48),
        (StopAtReturn(5, episodes=1) & StopAfterSteps(16), 160),
        (StopWithoutImprovement(48, episodes=1) & StopAfterSteps(48), 64),
    ],
)
def test_conditions_combine(tmp_path, condition, steps):
    assert swath.train(small(ENV, 160), tmp_path, hooks=[condition]).env_steps == steps


def test_pythons_own_or_is_refused_because_it_would_drop_a_condition():
    with pytest.raises(TypeError, match=r"\| and &"):
        _ = StopAfterSteps(1) or StopAfterEpisodes(1)


@pytest.mark.parametrize(("margin", "steps"), [(0, 128), (100, 48)])
def test_an_improvement_above_the_margin_renews_patience(tmp_path, margin, steps):
    rising = counting(lengths=list(range(1, 20)), reward=1)
    run = swath.train(small(rising, 128), tmp_path, hooks=[StopWithoutImprovement(32, margin, episodes=1)])
    assert run.env_steps == steps


def test_patience_inside_a_combination_keeps_counting_across_a_resume(tmp_path):
    swath.train(small(ENV, 32), tmp_path, hooks=[StopWithoutImprovement(48, 0, 1) | StopAfterEpisodes(99)])
    assert swath.resume(tmp_path, 160, hooks=[StopWithoutImprovement(48, 0, 1) | StopAfterEpisodes(99)]).env_steps == 64


def test_a_hook_stops_the_run_with_its_own_reason_and_it_is_evaluated_and_saved(tmp_path):
    run = swath.train(small(ENV, evaluation={"episodes": 1}), tmp_path, hooks=[lambda run: run.stop("enough")])
    assert (run.stop_reason, run.evaluation.returns, list(checkpoints(tmp_path))) == ("enough", [4], [16])


def test_resuming_a_finished_run_changes_nothing(tmp_path):
    swath.train(small(), tmp_path)
    before = contents(tmp_path), tmp_path / "policy.safetensors"
    assert swath.resume(tmp_path).env_steps == 64
    # A safetensors header lists its keys in any order.
    assert contents(tmp_path) | {before[1]: None} == before[0] | {before[1]: None}


def test_a_lucky_first_episode_is_no_best_to_beat(tmp_path):
    """Each step costs 1. The first episodes take one step; the others take 9, and then ever fewer."""
    improving = counting(lengths=[1, *(length for length in range(9, 1, -1) for _ in range(40))], reward=-1)
    run = swath.train(
        small(improving, stop={"steps": 3200, "patience": 400}, checkpoint={"every": 16, "keep": 1}), tmp_path
    )
    assert run.env_steps == 3200
    assert load_state(tmp_path / "best_policy.safetensors")["steps"] > 3100


def test_a_run_that_waits_for_an_endless_episode_says_so_once(tmp_path, caplog):
    config = small(counting(lengths=[30_000]), sampling={"envs_per_worker": 1, "fragment_length": 6000})
    run = swath.train(config | {"stop": {"episodes": 1}}, tmp_path)
    assert caplog.text.count("no episode has ended") == caplog.text.count("in 12,000 steps") == 1
    assert "mean length 30,000" in str(swath.evaluate(run, 1))
