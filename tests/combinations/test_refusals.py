"""Every pair in the table of refusals is refused, for its reason, before a step is taken or a file written."""

import pytest
from combinations.configs import config_of
from combinations.covering import completed
from combinations.features import ALIKE, REFUSALS

import swath


def cases():
    for refusal in REFUSALS:
        for pair in refusal.pairs:
            row = completed(list(pair)) or completed([pair[1]]) | dict(pair)  # some pairs always bring a second fault
            for algorithm in ALIKE.get(row["algorithm"], [row["algorithm"]]):
                name = "-".join(algorithm if feature == "algorithm" else f"{feature}:{x}" for feature, x in pair)
                yield pytest.param(row, algorithm, refusal.says, id=name)


@pytest.mark.parametrize(("row", "algorithm", "says"), list(cases()))
def test_a_refused_pair_is_told_why_and_leaves_nothing(row, algorithm, says, tmp_path):
    config = config_of(row, algorithm, may_step=False)
    with pytest.raises(swath.InputError, match=says):
        swath.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()
