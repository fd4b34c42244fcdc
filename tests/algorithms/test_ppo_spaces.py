"""The envs here raise on any action that is illegal or outside their space."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import HISTORY, IMAGE, NESTED, NESTED_ACTIONS, VECTOR, Rig, WithParts, env_of, train
from toy_envs import CountingEnv, MaskedEnv, SpacesEnv

import swath

PAIRS = {
    "offset": (spaces.Discrete(4, start=5), spaces.Discrete(4, start=5)),
    "multi-discrete": (spaces.MultiDiscrete([[2, 3], [4, 2]]), spaces.MultiDiscrete([2, 5, 3], start=[1, -2, 0])),
    "grids": (
        spaces.MultiBinary([2, 3]),
        spaces.Tuple([spaces.MultiDiscrete([[2, 3], [4, 2]]), spaces.MultiBinary([2, 2])]),
    ),
    "scalars": (spaces.Box(-1, 1, ()), spaces.Box(-1, 1, ())),
    "nested": (NESTED, NESTED_ACTIONS),
    "wide dtypes": (
        spaces.Tuple([IMAGE, spaces.Box(16_777_217, 2**40, (2,), np.int64)]),
        spaces.Box(-0.1, 0.1, (2, 2), np.float64),
    ),
    "narrow dtypes": (
        spaces.Tuple(
            [spaces.Box(0, 9, (2,), np.uint16), spaces.Box(0, 1, (2,), bool), spaces.Box(0, 1, (2,), np.float16)]
        ),
        spaces.Tuple([spaces.MultiDiscrete([2, 3], np.uint8), spaces.Box(-1, 1, (1,), np.float16)]),
    ),
}


def first_kl(out, env, **config):
    """Train, evaluate, and return the divergence at the first gradient step, which should be none."""
    found = []
    algorithm, hooks = {"minibatch_size": 64, "normalize_rewards": False}, [lambda run, metrics: found.append(metrics)]
    run = train(out, env, hooks, algorithm=algorithm, evaluation={"episodes": 2}, **config)
    assert len(run.evaluation.returns) == 2
    assert all(metrics["grad_norm"] > 0 for metrics in found)
    return found[0]["kl"]


@pytest.mark.parametrize(
    "options", [{}, {"network": {"memory": "gru"}, "connectors": ["normalize", HISTORY]}], ids=["plain", "memory"]
)
@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.filterwarnings("ignore:.*Casting input x")  # Box.contains, given a scalar
def test_sampled_greedy_and_played_actions_are_in_the_space(tmp_path, pair, options):
    observations, actions = PAIRS[pair]
    assert first_kl(tmp_path, env_of(observations, actions), **options) == pytest.approx(0, abs=1e-5)
    assert swath.load_policy(tmp_path).player().act(observations.sample()) in actions


def test_wide_dtypes_are_stored_exactly_and_reach_jax_unwrapped():
    rig = Rig(env_of(*PAIRS["wide dtypes"]), "jax", [lambda x: (x[0], x[1] / 2.0**40)], epochs=1)
    batch = rig.sample()
    (image, counts), actions = batch.steps().observations, batch.steps().actions
    assert (image.dtype, counts.dtype, actions.dtype) == (np.uint8, np.int64, np.float64)
    assert (counts % 2).any()
    np.testing.assert_allclose(rig.predict(lambda model, x: model(x).inputs[1], batch), counts / 2**40, rtol=1e-6)
    assert rig.update(batch)["kl"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "space",
    [spaces.Text(4), spaces.Sequence(VECTOR), spaces.Graph(VECTOR, None), spaces.OneOf([VECTOR, spaces.Discrete(2)])],
    ids=lambda space: type(space).__name__,
)
def test_an_unsupported_space_is_refused_by_its_name(tmp_path, space):
    with pytest.raises(swath.InputError, match=r"observation\.odd has the unsupported space"):
        train(tmp_path, env_of(spaces.Dict({"odd": space, "x": VECTOR})))


@pytest.mark.parametrize("source", ["observation", "info"])
def test_an_illegal_action_is_never_taken_however_large_its_logit(tmp_path, source):
    env = partial(MaskedEnv, 2000, 3, source, start=5)
    assert first_kl(tmp_path, env) == pytest.approx(0, abs=1e-6)
    policy = swath.load_policy(tmp_path)
    policy.set_weights(policy.get_weights() | {"actor/1/bias": np.linspace(0, 1e4, 2000)})
    for acting in policy, policy.greedy():
        steps = swath.Sampler(swath.WorkerFactory(env, fragment_length=10), acting).sample().steps()
        assert steps.action_masks[np.arange(10), steps.actions - 5].all()
    observation, info = (single := env()).reset(seed=0)
    assert policy.player().act(observation, info=info) == np.flatnonzero(single.mask)[-1] + 5


@pytest.mark.parametrize("source", ["observation", "info"])
def test_masks_work_with_memory_history_nested_observations_and_critic_inputs(tmp_path, source):
    options = {"network": {"memory": "lstm", "critic_only": ["parts"]}, "connectors": ["normalize", HISTORY]}
    assert first_kl(tmp_path, partial(WithParts, source), **options) == pytest.approx(0, abs=1e-6)


def test_entropy_counts_only_legal_actions():
    assert Rig(partial(MaskedEnv, legal=1)).update()["entropy"] == 0


@pytest.mark.parametrize("memory", ["none", "lstm"])
def test_critic_inputs_change_values_and_not_the_policy(memory):
    env, network = (
        env_of(spaces.Dict({"open": VECTOR, "secret": VECTOR})),
        {"critic_only": ["secret"], "memory": memory},
    )
    rig = Rig(env, connectors=["normalize", "history"], network=network)
    batch = rig.sample()
    other = batch.with_columns(observations=batch.columns["observations"] | {"secret": np.ones((batch.num_rows, 3))})
    logits, values = (
        [rig.predict(lambda model, x, key=key: getattr(model(x), key), each) for each in (batch, other)]
        for key in ("outputs", "values")
    )
    assert (logits[0] == logits[1]).all()
    assert (values[0] != values[1]).all()
    rig.update(batch)
    mean = rig.policy.weights["critic_connectors/0/observation.secret.mean"]
    np.testing.assert_allclose(mean, batch.steps().observations["secret"].mean(0), atol=1e-6)


def test_a_connector_on_episodes_cannot_show_the_actor_what_only_the_critic_may_see():
    @swath.connector(on_episodes=True, lookback=1)
    def latest(episode):
        return episode.get_observations(-1)

    env = env_of(spaces.Dict({"open": VECTOR, "secret": VECTOR}))
    rig = Rig(env, connectors=[latest], network={"critic_only": ["secret"]})
    assert list(rig.learner.model.pipeline.example) == ["open"]


@pytest.mark.parametrize(
    ("keys", "message"), [(["secrt"], "did you mean secret"), (["open", "secret"], "nothing is left")]
)
def test_bad_critic_inputs_are_refused(keys, message):
    with pytest.raises(swath.InputError, match=message):
        Rig(env_of(spaces.Dict({"open": VECTOR, "secret": VECTOR})), network={"critic_only": keys})


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("field", ["reward", "observation"])
def test_a_value_that_is_not_finite_stops_the_run_before_anything_learns_from_it(tmp_path, field, value):
    class Poisoned(CountingEnv):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            if self.episode == 2:
                return (observation, value, *rest) if field == "reward" else (observation + value, reward, *rest)
            return observation, reward, *rest

    seen = []
    with pytest.raises(swath.EnvError, match=rf"(?s)(?=.*env 0)(?=.*step)(?=.*{field})"):
        train(tmp_path, Poisoned, [lambda run: seen.append((run, run.policy.get_weights()))])
    [(run, weights)] = seen
    np.testing.assert_equal(run.policy.get_weights(), weights)


def test_an_env_that_reuses_its_array_is_learnt_from_as_if_it_did_not(tmp_path):
    class Reusing(SpacesEnv):
        def step(self, action):
            self.buffer[:], *rest = super().step(action)
            return self.buffer, *rest

        def reset(self, **options):
            self.buffer = getattr(self, "buffer", np.zeros(3, np.float32))
            self.buffer[:], info = super().reset(**options)
            return self.buffer, info

    options = {"connectors": ["normalize", "history"]}
    fresh, reusing = (
        train(tmp_path / env.__name__, partial(env, VECTOR, VECTOR), **options) for env in (SpacesEnv, Reusing)
    )
    np.testing.assert_equal(reusing.policy.get_weights(), fresh.policy.get_weights())
