import pytest
from parameters.dials import lessons
from typer.testing import CliRunner

import swath
from swath.cli import app


def many(count):
    return {f"p{index}": 1 for index in range(count)}


LATER = {"values": {"p0": 2}, "completion_criteria": {}}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (
            {"a": lessons(1, 2, min_lesson_length=1e9)},
            "min_lesson_length: 1,000,000,000 is above the limit of 1,000,000",
        ),
        (many(5001), "5,001 environment parameters, and the limit is 5,000"),
        ({"a": {"curriculum": [LATER | {"values": many(400)}] + [LATER] * 400}}, "160,400 values, and the limit is"),
    ],
)
def test_a_size_beyond_its_limit_is_refused(parameters, message):
    with pytest.raises(swath.InputError, match=message):
        swath.WorkerFactory("CartPole-v1", parameters=parameters)


def test_params_refuses_more_draws_than_fit(tmp_path):
    (file := tmp_path / "p.yaml").write_text(str(many(21)))
    result = CliRunner().invoke(app, ["params", str(file), "--draw", "1000000"])
    assert result.exit_code == 2
    assert "21,000,000 values, and the limit is 20,000,000; lower --draw" in result.stderr
