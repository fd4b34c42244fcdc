import json
import runpy
import sys
from pathlib import Path

import pytest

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
    run = example("forward_model.py", 512)["run"]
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
