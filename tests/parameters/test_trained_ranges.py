import pytest
from toy_envs import ConstantEnv

import swath
from swath.evaluation.grids import Axis


class Forgetful(ConstantEnv):
    mass = 1.0

    def reset(self, **options):
        self.mass = 1.0
        return super().reset(**options)


def test_an_attribute_that_reset_sets_back_is_refused_before_training(tmp_path):
    with pytest.raises(swath.InputError, match="reset changes the parameter mass from 5"):
        swath.train({"env": Forgetful, "environment_parameters": {"mass": 5}}, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_touching_ranges_count_as_one_and_a_gap_does_not():
    axis = Axis("x", [(0.8, 1.2), (1.5, 3.5), (3, 3), (2.5, 2.5)], [(1, 2), (0.1, 1), (3, 4)])
    assert [axis.was_trained(tick) for tick in range(4)] == [True, False, True, False]


def test_a_cell_is_held_out_if_what_is_drawn_beside_the_grid_is(tmp_path):
    swath.train(
        {"env": "CartPole-v1", "framework": "torch", "stop": {"steps": 1}, "evaluation": {"episodes": 0}}, tmp_path
    )
    for length, trained in ((0.5, True), ({"uniform": [3, 4]}, False)):
        result = swath.evaluate_grid(tmp_path, {"force_mag": [10]}, 1, parameters={"length": length})
        assert result.cells[0].trained is trained
