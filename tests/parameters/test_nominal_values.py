"""A built-in parameter at its nominal value changes nothing, and a scale scales all of its quantity."""

import gymnasium as gym
import numpy as np
import pytest
from parameters.test_simulators import trajectory

from swath.envs.setters.binding import bind, defaults_of, parameter_names

CLASSIC = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
BOX2D = ["LunarLander-v3", "BipedalWalker-v3"]
WALKERS = ["Ant-v5", "HalfCheetah-v5", "Hopper-v5", "Humanoid-v5", "HumanoidStandup-v5", "Swimmer-v5", "Walker2d-v5"]
ARMS = ["InvertedPendulum-v5", "InvertedDoublePendulum-v5", "Pusher-v5", "Reacher-v5"]
CART = """
<mujoco>
  <option gravity="{gravity}" timestep="0.01"/>
  <worldbody>
    <body name="cart">
      <joint name="slider" type="slide" axis="1 0 0" frictionloss="{friction}"/>
      <geom size="0.1"/>
      <body name="pole">
        <joint name="hinge" axis="0 1 0" damping="{joint}"/>
        <geom size="0.05" pos="0 0 0.5"/>
      </body>
    </body>
  </worldbody>
  <tendon><fixed damping="{tendon}" frictionloss="{friction}"><joint joint="hinge" coef="1"/></fixed></tendon>
  <actuator><motor joint="slider" gear="10" ctrlrange="-1 1"/></actuator>
</mujoco>
"""


@pytest.fixture
def cart(tmp_path):
    def make(gravity="3 0 -4", friction=0.1, joint=0, tendon=0.2):
        (file := tmp_path / "cart.xml").write_text(
            CART.format(gravity=gravity, friction=friction, joint=joint, tendon=tendon)
        )
        return gym.make("InvertedPendulum-v5", xml_file=str(file))

    return make


def assert_nominal_values_change_nothing(make):
    env, untouched = make(), trajectory(make(), {}, 10)
    nominal = {name: value for name, value in defaults_of(env, parameter_names(env)).items() if value is not None}
    assert nominal
    for name, value in nominal.items():
        np.testing.assert_array_equal(trajectory(env, {name: value}, 10), untouched, name)


@pytest.mark.parametrize("name", CLASSIC + BOX2D + WALKERS + ARMS)
def test_no_parameter_changes_an_env_at_its_nominal_value(name):
    assert_nominal_values_change_nothing(lambda: gym.make(name))


def test_nor_does_one_change_an_env_that_was_built_otherwise(cart):
    class TopHeavy(gym.envs.classic_control.AcrobotEnv):
        LINK_LENGTH_1, LINK_COM_POS_1 = 1.5, 1.2

    for make in (TopHeavy, cart, lambda: cart("0 0 2"), lambda: gym.make("LunarLander-v3", enable_wind=True)):
        assert_nominal_values_change_nothing(make)
    bind(longer := TopHeavy(), ["LINK_LENGTH_1"])({"LINK_LENGTH_1": 3})
    assert longer.LINK_COM_POS_1 == 2.4


def test_no_wind_is_calm_again_after_some():
    trajectory(env := gym.make("LunarLander-v3"), {"wind_power": 5})
    np.testing.assert_array_equal(trajectory(env, {"wind_power": 0}), trajectory("LunarLander-v3", {}))


@pytest.mark.parametrize(
    ("values", "compiled"),
    [
        ({"gravity": 10}, {"gravity": "6 0 -8"}),
        ({"gravity": 10, "gravity_scale": 0.25}, {"gravity": "1.5 0 -2"}),
        ({"friction_scale": 3}, {"friction": 0.3}),
        ({"damping_scale": 3}, {"tendon": 0.6}),
    ],
)
def test_a_scaled_model_moves_like_one_compiled_that_way(cart, values, compiled):
    expected = trajectory(cart(**compiled), {})
    assert trajectory(cart(), values) == pytest.approx(expected, abs=1e-9)
    assert not np.allclose(trajectory(cart(), {})[:3], expected[:3])


def test_a_bodys_damping_leaves_the_tendons_alone(cart):
    scaled = trajectory(cart(joint=0.1), {"pole_damping_scale": 4})
    assert scaled == pytest.approx(trajectory(cart(joint=0.4), {}), abs=1e-9)


def test_a_quantity_that_no_parameter_names_stays_as_the_env_set_it(cart):
    setter = bind(env := cart(), ["gravity"])
    env.unwrapped.model.body("pole").mass = 7
    setter({"gravity": 2})
    assert env.unwrapped.model.body("pole").mass == 7
