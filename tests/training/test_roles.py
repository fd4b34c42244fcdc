from types import SimpleNamespace

import pytest

import swath


def test_a_trainer_that_could_not_be_saved_is_refused_before_it_trains(tmp_path):
    class Forgetful(swath.Algorithm):
        def start(self, setup):
            return SimpleNamespace(policy=swath.RandomPolicy(), update=lambda *_: pytest.fail("it trained"))

    with pytest.raises(swath.InputError, match=r"Forgetful\.start returns has no get_state or set_state"):
        swath.train({"env": "CartPole-v1", "algorithm": Forgetful()}, tmp_path / "run")
    assert not (tmp_path / "run").exists()
