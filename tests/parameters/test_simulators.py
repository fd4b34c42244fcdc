import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from swath.envs.setters.binding import bind, parameter_names
from swath.errors import InputError


class Plain(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        return 0, {}


class Forwarding:
    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)


def wrapped(env):
    return Forwarding(gym.wrappers.RecordEpisodeStatistics(gym.wrappers.TimeLimit(env, 5)))


def trajectory(env, values, steps=40):
    env = gym.make(env) if isinstance(env, str) else env
    first, _ = env.reset(seed=0, options=bind(env, values)(values))
    env.action_space.seed(0)
    rows = [first]
    for _ in range(steps):
        observation, _, terminated, _, _ = env.step(env.action_space.sample())
        rows.append(observation)
        if terminated:
            break
    return np.array(rows)


def test_each_name_takes_its_own_route_through_wrappers():
    class Plate(Plain):
        parameter_names, reset_parameters = ("mass",), ("tilt",)
        hidden = 1.0

        def set_parameters(self, values):
            self.given = values

    class Noise(gym.Wrapper):
        noise = 0.0

    noisy = Noise(plate := Plate())
    setter = bind(wrapped(noisy), ["mass", "tilt", "noise"])
    assert setter({"mass": 2, "tilt": 3, "noise": 4}) == {"tilt": 3}
    assert (plate.given, noisy.noise) == ({"mass": 2}, 4)
    assert setter({"mass": 5}) is None
    assert parameter_names(wrapped(noisy)) == ["mass", "tilt", "noise"]


def test_a_method_without_a_list_of_names_takes_any():
    env = Plain()
    env.set_parameters = (given := []).append
    bind(wrapped(env), ["anything"])({"anything": 1})
    assert given == [{"anything": 1}]


def test_attributes_are_set_on_the_layer_that_has_them():
    class Ball(Plain):
        mass, goal = 1.0, None
        size = property(lambda self: 1, lambda self, value: setattr(self, "_area", value**2))

    env = gym.Wrapper(ball := Ball())
    env.mass = "a dead assignment"
    bind(env, ["mass", "size", "goal"])({"mass": 2, "size": 3, "goal": 4})
    assert vars(ball) == {"mass": 2, "_area": 9, "goal": 4}
    assert not hasattr(env, "size")


def test_an_unknown_name_lists_the_names_that_the_env_has():
    with pytest.raises(InputError, match=r"CartPole-v1 has no parameter lenght; did you mean length.*force_mag"):
        bind(gym.make("CartPole-v1"), ["lenght"])
    with pytest.raises(InputError, match="not among the bound"):
        bind(gym.make("CartPole-v1"), ["length"])({"lenght": 1})


@pytest.mark.parametrize("env", [wrapped(Plain()), gym.make("FrozenLake-v1")])
def test_an_env_without_parameters_says_so(env):
    assert bind(env, [])({}) is None
    with pytest.raises(InputError, match="takes no environment parameters"):
        bind(env, ["nrow"])


@pytest.mark.parametrize(
    ("env", "name"),
    [
        ("CartPole-v1", "total_mass"),
        ("Acrobot-v1", "LINK_LENGTH_2"),
        ("MountainCarContinuous-v0", "gravity"),
        ("InvertedPendulum-v5", "friction_scale"),
        ("Reacher-v5", "gravity"),
    ],
)
def test_a_name_without_effect_is_refused(env, name):
    with pytest.raises(InputError, match=f"cannot take the parameter {name}: "):
        bind(gym.make(env), [name])


@pytest.mark.parametrize("values", [{"length": 0}, {"masscart": -1}, {"gravity": "high"}])
def test_an_impossible_value_is_refused(values):
    with pytest.raises(InputError, match="must be"):
        trajectory("CartPole-v1", values)


def test_cart_pole_accelerates_as_its_masses_and_length_say():
    env = gym.make("CartPole-v1")
    values = {"masscart": 3, "masspole": 1, "length": 2, "force_mag": 13, "low": 0, "high": 0}
    env.reset(options=bind(env, values)(values))
    # From rest the pole turns at -(13 / 4) / (2 (4/3 - 1/4)) = -1.5, and the cart at 13/4 + 2 * 1.5 / 4 = 4.
    assert env.step(1)[0] == pytest.approx([0, 0.02 * 4, 0, 0.02 * -1.5])


def test_a_subclass_keeps_the_derived_quantities_and_adds_its_own():
    class Windy(gym.envs.classic_control.CartPoleEnv):
        wind = 0.0

    bind(env := Windy(), ["wind", "masscart"])({"wind": 1, "masscart": 2})
    assert (env.wind, env.total_mass) == (1, 2.1)


def test_pendulum_swings_as_its_mass_and_length_say():
    env, values = gym.make("Pendulum-v1"), {"g": 4, "m": 0.5, "l": 2}
    env.reset(options=bind(env, values)(values))
    env.unwrapped.state = np.array([math.pi / 2, 0])
    assert env.step(np.ones(1, np.float32))[0][2] == pytest.approx((3 * 4 / 4 + 3 / 2) * 0.05)


def test_acrobots_centre_of_mass_follows_its_link_and_other_envs_are_untouched():
    longer = trajectory("Acrobot-v1", {"LINK_LENGTH_1": 2})
    assert np.array_equal(longer, trajectory("Acrobot-v1", {"LINK_LENGTH_1": 2, "LINK_COM_POS_1": 1}))
    assert gym.make("Acrobot-v1").unwrapped.LINK_LENGTH_1 == 1


@pytest.mark.parametrize(
    ("env", "values"),
    [
        (
            "CartPole-v1",
            {"masscart": 2, "masspole": 1, "tau": 0.01, "kinematics_integrator": "semi-implicit"},
        ),
        ("Pendulum-v1", {"max_torque": 0.5, "max_speed": 0.5, "dt": 0.01, "x_init": 0.1, "y_init": 0.1}),
        ("Acrobot-v1", {"LINK_MASS_1": 2, "LINK_COM_POS_2": 1, "LINK_MOI": 2, "torque_noise_max": 1}),
        ("MountainCar-v0", {"force": 0.002, "gravity": 0.001, "max_speed": 0.001, "low": -1}),
        ("MountainCarContinuous-v0", {"power": 0.003, "goal_position": -1}),
        ("Hopper-v5", {"friction_scale": 0.01, "foot_mass_scale": 2, "leg_damping_scale": 5, "gravity": 3}),
    ],
)
def test_each_parameter_changes_the_trajectory(env, values):
    default = trajectory(env, {})
    for name, value in values.items():
        assert not np.array_equal(trajectory(env, {name: value}), default), name


def test_lunar_lander_matches_one_built_with_the_same_gravity_and_wind():
    values = {"gravity": -4.0, "wind_power": 8.0, "turbulence_power": 0.5}
    built = gym.make("LunarLander-v3", enable_wind=True, **values)
    assert np.array_equal(trajectory("LunarLander-v3", values), trajectory(built, {}))


def test_mujoco_matches_a_model_compiled_with_the_same_physics(tmp_path):
    xml = Path(gym.make("Hopper-v5").unwrapped.fullpath).read_text()
    for old, new in {
        'damping="1"': 'damping="3"',
        '<geom conaffinity="1" condim="1"': '<geom density="2000" conaffinity="1" condim="1"',
        "<option ": '<option gravity="0 0 -5" ',
    }.items():
        assert old in xml
        xml = xml.replace(old, new)
    (tmp_path / "heavy.xml").write_text(xml)
    built = trajectory(gym.make("Hopper-v5", xml_file=str(tmp_path / "heavy.xml")), {})
    scaled = trajectory("Hopper-v5", {"mass_scale": 2, "damping_scale": 3, "gravity": 5})
    assert scaled == pytest.approx(built, abs=1e-6)


def test_mujoco_factors_do_not_compound_even_when_bound_again():
    names = ["mass_scale", "torso_mass_scale", "friction_scale", "damping_scale", "gravity_scale"]
    env = gym.make("Hopper-v5")
    torso = env.unwrapped.model.body("torso").mass[0]
    first = trajectory(env, dict.fromkeys(names, 2))
    assert np.array_equal(trajectory(env, dict.fromkeys(names, 2)), first)
    assert env.unwrapped.model.body("torso").mass[0] == 4 * torso
    assert trajectory(env, dict.fromkeys(names, 1)) == pytest.approx(trajectory("Hopper-v5", {}))
