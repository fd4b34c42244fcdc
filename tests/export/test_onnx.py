"""The exported graph against the player, over whole episodes."""

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from policies.array_parts import PARTS, QuantileHead
from toy_envs import MaskedEnv, SpacesEnv

import swath
from swath import nested
from swath.envs.group import Spaces
from swath.networks.network import Network
from swath.networks.settings import NetworkSettings
from swath.policies.export import export_onnx
from swath.policies.network_policy import NetworkPolicy

VECTOR, BOUNDED = Box(-3, 3, (3,)), Box(10, 30, (2,))
HISTORY = {"history": {"observations": 3, "actions": 2, "rewards": 1}}
NESTED = Dict(
    arm=Tuple([Box(-1, 1, (2, 2), np.float64), Discrete(3, start=-1)]),
    codes=MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, 5]]),
    flags=MultiBinary(3),
    counts=Box(0, 9, (2,), np.int32),
    single=Box(0, 1, ()),
)
NESTED_ACTIONS = Dict(
    move=Box(-1, 2, (2, 1), np.float64), pick=Tuple([MultiDiscrete([2, 5, 3]), Discrete(3, start=2)]), on=MultiBinary(2)
)


@swath.connector(lookback=1)
def velocity(recent):
    return recent.observations[:, -1, :] - recent.observations[:, -2, :]


@swath.connector(place="model_to_env")
def halved(actions):
    return 0.5 * actions


def spaces(observation=VECTOR, action=BOUNDED):
    return lambda length: SpacesEnv(observation, action, length)


def masked(source):
    return lambda length: MaskedEnv(12, 3, source, start=4, length=length)


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


CASES = {
    "mlp": (spaces(action=Discrete(4, start=5)), {}),
    "relu": (spaces(Discrete(6, start=2), Box(-9, 9, (1,))), {"settings": NetworkSettings(activation="relu")}),
    "lstm": (spaces(action=Box(-9, 9, (2,))), {"settings": NetworkSettings((8,), memory="lstm", memory_size=5)}),
    "gru": (spaces(action=Box(-9, 9, (2,))), {"settings": NetworkSettings((8,), memory="gru", memory_size=5)}),
    "cnn": (spaces(pixels(40, 36, 3), Box(-99, 99, (2,))), {}),
    "stacked frames": (spaces(pixels(2, 8, 9), Box(-99, 99, (2,))), {"connectors": [HISTORY, "scale_images"]}),
    "frames without channels": (spaces(pixels(36, 36), Discrete(9)), {"connectors": ["history"]}),
    "history of rescaled actions": (spaces(), {"connectors": ["normalize", HISTORY, "rescale_actions"]}),
    "history of discrete actions": (spaces(action=Discrete(4, start=5)), {"connectors": [HISTORY, "normalize"]}),
    "history of one action": (spaces(action=Box(-9, 9, (1,))), {"connectors": [{"history": {"actions": 1}}]}),
    "nested": (spaces(NESTED, NESTED_ACTIONS), {"connectors": ["normalize", "rescale_actions"]}),
    "nested history": (
        spaces(NESTED, NESTED_ACTIONS),
        {"connectors": [HISTORY], "settings": NetworkSettings(memory="gru")},
    ),
    "critic only": (spaces(Dict(a=VECTOR, b=VECTOR), Discrete(5)), {"settings": NetworkSettings(critic_only=["b"])}),
    "masks in the observation": (masked("observation"), {"connectors": [HISTORY]}),
    "masks in the info": (masked("info"), {"head": "dueling"}),
    "own parts": (spaces(action=Box(-9, 9, (2,))), {"settings": NetworkSettings(**PARTS)}),
    "own Q head": (spaces(action=Discrete(5)), {"head": "q", "settings": NetworkSettings(head=QuantileHead)}),
    **{
        name: (
            spaces(action=Box(-99, 99, (2,))),
            {"settings": NetworkSettings(activation=name, trunk=[8], layer_norm=True, residual=True)},
        )
        for name in ("elu", "gelu", "silu")
    },
    "squashed": (spaces(), {"head": "squashed"}),
    "q": (spaces(action=Discrete(5)), {"head": "q"}),
    "own connectors": (spaces(action=Box(-9, 9, (2,))), {"connectors": [velocity, HISTORY, halved]}),
}


def make_policy(env, **parts):
    """Its weights are stirred, since first ones give nearly the same action everywhere."""
    model = Network(Spaces(env.observation_space, env.action_space, isinstance(env, MaskedEnv)), **parts)
    rng = np.random.default_rng(0)
    trained, statistics = model.initial_weights(rng)
    noise = {name: rng.normal(size=x.shape) / np.sqrt(x.size / x.shape[-1]) for name, x in trained.items()}
    weights = {name: (x if x.ndim == 1 else 2 * noise[name]).astype(np.float32) for name, x in trained.items()}
    shifted = {name: (x + rng.uniform(0, 0.5, x.shape)).astype(x.dtype) for name, x in statistics.items()}
    return NetworkPolicy(model, weights | shifted)


def exported(policy, folder):
    export_onnx(policy, folder / "policy.onnx")
    return onnxruntime.InferenceSession(folder / "policy.onnx")


def zeros(session, count):
    kinds = {"float": np.float32, "double": np.float64}
    types = {each.name: (each.type[7:-1], each.shape[1:]) for each in session.get_inputs()}
    return {name: np.zeros((count, *shape), kinds.get(kind, kind)) for name, (kind, shape) in types.items()}


@pytest.mark.parametrize("case", CASES)
def test_the_graph_acts_as_the_player_does_in_a_batch_of_episodes_that_end_at_different_times(case, tmp_path):
    make, parts = CASES[case]
    envs = [make(length) for length in (2, 5, 7)]
    policy = make_policy(envs[0], **parts)
    session, players = exported(policy, tmp_path), [policy.player() for _ in envs]
    onnx.checker.check_model(tmp_path / "policy.onnx", full_check=True)
    feed, taken = zeros(session, len(envs)), set()
    latest = [(*env.reset(seed=seed), 0.0) for seed, env in enumerate(envs)]
    for _ in range(15):
        for row, (observation, info, reward) in enumerate(latest):
            for name, value in nested.named_leaves({"observation": observation, "reward": reward, **info}):
                if name in feed:
                    feed[name][row] = value
        results = dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))
        feed |= {name.removeprefix("next_"): value for name, value in results.items() if name.startswith("next_")}
        for row, (env, player, (observation, info, reward)) in enumerate(zip(envs, players, latest, strict=True)):
            action = player.act(observation, reward, info)
            for name, value in nested.named_leaves(action, "action"):
                np.testing.assert_allclose(results[name][row], value, rtol=1e-4, atol=1e-4, strict=True)
            taken.add(str(action))
            observation, reward, over, _, info = env.step(action)
            if over:  # the last reward stays in the feed, where it must have no effect
                player.reset()
                observation, info = env.reset()
                for name in feed:
                    if name.startswith("state."):
                        feed[name][row] = 0
            latest[row] = observation, info, reward
    assert len(taken) > 1
    assert all(each.shape == ["batch", *results[each.name].shape[1:]] for each in session.get_outputs())
    assert len(session.run(None, nested.take(feed, slice(1)))[0]) == 1


@pytest.mark.parametrize(
    ("head", "connectors", "scale"), [("squashed", [], 50), ("actor_critic", ["rescale_actions"], 1)]
)
def test_outputs_of_minus_one_zero_and_one_reach_the_bounds_and_their_middle(head, connectors, scale, tmp_path):
    policy = make_policy(
        SpacesEnv(Box(-9, 9, (1,)), Box(10, 30, (1,))), settings=NetworkSettings(()), connectors=connectors, head=head
    )
    policy.weights["actor/0/weight"][:], policy.weights["actor/0/bias"][:] = scale, 0
    (actions,) = exported(policy, tmp_path).run(None, {"observation": np.float32([[-1], [0], [1], [1.7]])})
    np.testing.assert_allclose(actions, [[10], [20], [30], [30]], rtol=1e-6)


def test_the_graph_names_its_inputs_and_outputs_and_asks_for_nothing_that_only_the_critic_sees(tmp_path):
    env = SpacesEnv(Dict(eye=VECTOR, truth=VECTOR), Discrete(2))
    policy = make_policy(
        env, settings=NetworkSettings(memory="lstm", memory_size=4, critic_only=["truth"]), connectors=[HISTORY]
    )
    state = {
        "state.actions": "int64[batch, 2]",
        "state.memory": "float32[batch, 8]",
        "state.observations.eye": "float32[batch, 2, 3]",
        "state.rewards": "float32[batch, 2]",
        "state.steps": "int64[batch]",
    }
    assert export_onnx(policy, tmp_path / "policy.onnx") == {
        "inputs": {"observation.eye": "float32[batch, 3]", "reward": "float32[batch]", **state},
        "outputs": {"action": "int64[batch]", **{f"next_{name}": kind for name, kind in state.items()}},
    }


@swath.connector(on_episodes=True)
def last_seen(episode):
    return episode.get_observations(-1)


def in_numpy(observations):
    return np.sort(observations, axis=1)


def branching(observations):
    return observations if (observations > 0).all() else -observations


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"connectors": [last_seen]}, "last_seen, which reads Episodes"),
        ({"connectors": ["normalize", in_numpy]}, "cannot export the connector in_numpy: .*swath.namespace"),
        ({"connectors": [branching]}, "cannot export the connector branching"),
        ({"settings": NetworkSettings(module=torch.nn.Linear(4, 3))}, "a network.module cannot be exported"),
        (None, "only a policy with a network can be exported, not a RandomPolicy"),
    ],
)
def test_a_part_that_cannot_be_exported_is_named_and_leaves_no_file(parts, message, tmp_path):
    policy = swath.RandomPolicy() if parts is None else make_policy(gymnasium.make("CartPole-v1"), **parts)
    with pytest.raises(swath.InputError, match=message):
        export_onnx(policy, tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())
