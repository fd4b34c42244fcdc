import re
import runpy
from pathlib import Path

import pytest

import swath

ROOT = Path(__file__).parents[2]


@pytest.fixture
def script(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command):
        path, *arguments = command.split()
        monkeypatch.setattr("sys.argv", [path, *arguments])
        runpy.run_path(str(ROOT / path), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_ball_example_trains_on_its_sampler_file_and_tells_held_out_cells(script):
    output = script("examples/ball_plate.py --steps 1000 --out run")
    assert output.count("(held out)") == 10
    assert "multirange_uniform" in Path("run/config.yaml").read_text()
    assert Path("run/heat_map.png").is_file()


def test_the_curriculum_example_opens_a_lock_that_direct_training_does_not(script):
    assert script("examples/curriculum.py --seeds 1") == "seed 0: direct 0%, curriculum 100%\n"


@pytest.mark.slow
def test_the_experiment_scores_a_run_on_the_grid_and_draws_its_picture(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    names = runpy.run_path(str(ROOT / "benchmarks/generalization.py"))
    result = names["run_one"]("cartpole_adr", 0, ["stop.steps=256"])
    assert result["score"] == pytest.approx(sum(result["cells"]) / 12)
    names["draw"](dict.fromkeys(names["PICTURED"], (result,)), tmp_path / "grid.png")
    assert (tmp_path / "grid.png").is_file()


@pytest.mark.slow
def test_the_pages_examples_run_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs" / "generalization.md").read_text(), {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert len(names["grid"].cells) == 6
    for index, block in enumerate(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)):
        Path(f"{index}.yaml").write_text(block)
        assert swath.WorkerFactory("CartPole-v1", parameters=f"{index}.yaml").spaces()
