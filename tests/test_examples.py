import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import swath

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch):
    def run(name, steps=1):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, str(steps)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def test_the_window_loss_is_trained_in_ten_lines(example):
    assert example("window_loss.py")["run"].metrics["loss/steadiness"] > 0
    assert sum(map(bool, (EXAMPLES / "window_loss.py").read_text().splitlines())) <= 10


def test_the_forward_model_learns(example):
    run = example("forward_model.py", 4096)["run"]
    errors = [
        json.loads(line)["loss/forward_error"] for line in (run.folder / "metrics.jsonl").read_text().splitlines()
    ]
    assert errors[-1] < 0.75 * errors[0]


def test_the_custom_connector_trains_and_plays(example):
    names = example("custom_connector.py")
    assert names["run"].policy.lookback == 1
    assert names["length"] > 5


def test_the_torch_module_trains_and_loads(example):
    names = example("torch_module.py")
    assert names["run"].config.framework == "torch"
    assert "network/embed.weight" in names["run"].policy.get_weights()


def test_a2c_is_written_in_under_a_hundred_lines_and_learns(example, capsys):
    example("a2c.py", 15_000)
    assert float(capsys.readouterr().out.split()[1]) > 50  # random play scores about 22
    assert len((EXAMPLES / "a2c.py").read_text().splitlines()) < 100


PARTS = {"beta_head.py": 4096, "linear_memory.py": 2048, "lagrangian_sac.py": 200}


@pytest.mark.parametrize("name", PARTS)
def test_an_example_of_ones_own_part_is_short_and_resumes_exactly(name, tmp_path):
    assert len((EXAMPLES / name).read_text().splitlines()) < 80
    names = runpy.run_path(str(EXAMPLES / name))

    def train(steps, out, resume=False):
        config = names["config"] | {"stop": {"steps": steps}, "horizon": 10**5, "evaluation": {"episodes": 0}}
        return swath.train(config, out, resume=resume)

    train, steps = names.get("train", train), PARTS[name]
    early = train(steps, tmp_path / "parts").policy.get_weights()
    parts, whole = train(2 * steps, tmp_path / "parts", resume=True), train(2 * steps, tmp_path / "whole")
    assert parts.inexact_resume is None
    np.testing.assert_equal(parts.policy.get_weights(), whole.policy.get_weights())
    assert (early["actor/0/weight"] != whole.policy.get_weights()["actor/0/weight"]).any()


def test_the_beta_head_has_scipys_density_and_entropy():
    a, b, actions = np.float32([[1, 2.5, 40]]), np.float32([[1.2, 1, 7]]), np.float32([[-1.5, 0, 1.3]])
    beta, reference = (
        runpy.run_path(str(EXAMPLES / "beta_head.py"))["Beta"](a, b, -2, a * 0 + 4),
        stats.beta(a, b, -2, 4),
    )
    assert beta.log_prob(actions) == pytest.approx(reference.logpdf(actions).sum(), abs=1e-4)
    assert beta.entropy() == pytest.approx(reference.entropy().sum(), abs=1e-4)


@pytest.mark.slow
def test_the_beta_head_learns_and_plays_from_its_file(example):
    names = example("beta_head.py", 100_000)
    assert names["run"].evaluation.return_mean > -500  # random play scores about -1200
    assert names["player"].act([0.98, 0.2, 0.0]) < 0


def test_the_linear_recurrence_remembers_and_plays_from_its_file(example):
    names = example("linear_memory.py", 20_000)
    assert (names["run"].evaluation.return_mean, names["actions"][-1]) == (1, 1)


@pytest.mark.slow
def test_lagrangian_sac_uses_its_budget_and_no_more(example):
    names = example("lagrangian_sac.py", 8000)
    assert 0.2 < names["throttle"] ** 2 < names["LIMIT"]  # without the constraint it is 1


def test_the_jax_lander_is_short_learns_across_gravities_and_exports(example):
    assert len((EXAMPLES / "jax_lander.py").read_text().splitlines()) < 50
    run = example("jax_lander.py", 100_000)["run"]
    assert run.evaluation.return_mean > 50  # a free fall earns about 20
    assert len({each.parameters["gravity"] for each in run.evaluation.episodes}) == len(run.evaluation.episodes)
    assert Path("lander.onnx").exists()
