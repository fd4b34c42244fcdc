import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import VECTOR, env_of, shaken
from replay.rigs import Rig, train
from toy_envs import ConstantEnv

import swath
from swath.frameworks import load_framework
from swath.networks.distributions import SquashedGaussian
from swath.networks.predictions import TARGET, BoundModel

BOUNDS = spaces.Box(10, 30, (3,), np.float32)


class Aim(ConstantEnv):
    """Pays for actions near 25, and refuses those outside 10 to 30."""

    def __init__(self):
        super().__init__(1)
        self.action_space = BOUNDS

    def step(self, action):
        assert action in BOUNDS
        return np.ones(1, np.float32), -float(np.mean((action - 25) ** 2)) / 25, True, False, {"action": action}


def test_a_saturated_action_has_a_finite_log_probability_and_gradient():
    import torch

    outputs = torch.tensor([[10.0, 0.0]], requires_grad=True)
    _, log_prob = SquashedGaussian(spaces.Box(-1, 1, (1,))).draw(outputs, torch.zeros(1, 1))
    assert log_prob.item() == pytest.approx(17.695, abs=1e-3)
    assert torch.autograd.grad(log_prob.sum(), outputs)[0].tolist() == [pytest.approx([2, -1])]


@pytest.mark.parametrize("connectors", [[], ["rescale_actions"]], ids=str)
def test_outputs_are_stretched_to_the_bounds_in_sampling_evaluation_and_after_loading(tmp_path, connectors):
    taken = []

    class Watched(Aim):
        def step(self, action):
            taken.append(action.tolist())
            return super().step(action)

    train(tmp_path, "sac", Aim, connectors=connectors)
    policy = swath.load_policy(tmp_path)
    zeros = {name: 0 * value for name, value in policy.get_weights().items()}
    policy.set_weights(zeros | {"actor/1/bias": np.array([-50, 0, 50, -20, -20, -20])})
    swath.Sampler(swath.WorkerFactory(Watched, fragment_length=1), policy).sample()
    swath.Sampler(swath.WorkerFactory(Watched, fragment_length=1), policy.greedy()).sample()
    taken.append(policy.player().act(np.ones(1, np.float32)).tolist())
    assert taken == [[10, 20, 30]] * 3


def test_the_losses_match_the_paper_and_each_trains_only_its_own_weights():
    import torch

    rig = Rig("SAC", env_of(actions=BOUNDS, length=3), network={"hidden": ()}, learning_starts=99)
    rig.update()
    windows, trained = rig.trainer.replay.sample(32, pad=True), rig.learner.get_weights()
    slow = {TARGET + name: x for name, x in shaken(trained, seed=1).items() if name.startswith("q")}
    ops, noise = load_framework("torch"), torch.randn(32, 1, 2, 3, generator=torch.Generator().manual_seed(0))
    weights = {name: x.requires_grad_() for name, x in ops.to_device(trained, "cpu").items()} | ops.to_device(
        slow, "cpu"
    )
    windows = swath.Windows(*ops.to_device((windows.columns, windows.rows, windows.mask), "cpu"))

    def linear(name, *inputs):
        stack, index = (name[:-1], int(name[-1]) - 1) if name[-1] in "12" else (name, ...)
        return torch.cat(inputs, -1) @ weights[f"{stack}/0/weight"][index] + weights[f"{stack}/0/bias"][index]

    def draw(observations, normal):
        mean, log_std = linear("actor", observations).double().chunk(2, -1)
        gaussian = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
        raw = mean + gaussian.scale * normal
        return raw.tanh().float(), (gaussian.log_prob(raw) + 2 * raw.cosh().log()).sum(-1, keepdim=True)

    alpha, now, later = weights["log_entropy_weight"].exp(), windows.observations, windows.next_observations
    actions, log_probs = draw(later, noise[:, :, 0])
    soft = torch.minimum(*(linear(TARGET + name, later, actions) for name in ("q1", "q2"))) - alpha * log_probs
    targets = windows.rewards[..., None] + 0.9 * ~windows.terminated[..., None] * soft
    critic = sum(((linear(q, now, (windows.actions - 20) / 10) - targets) ** 2).mean() for q in ("q1", "q2")) / 2
    actions, log_probs = draw(now, noise[:, :, 1])
    actor = (alpha * log_probs - torch.minimum(linear("q1", now, actions), linear("q2", now, actions))).mean()
    tuning = -(alpha.log() * (log_probs - 3)).mean()

    settings = {"later_noise": noise[:, :, 0], "noise": noise[:, :, 1]}
    loss, metrics = rig.algorithm.loss(BoundModel(rig.learner.model, weights), windows, settings)
    found = [metrics[name].item() for name in ("critic_loss", "actor_loss", "entropy")]
    assert found == pytest.approx([critic.item(), actor.item(), -log_probs.mean().item()], rel=1e-4)
    for name in trained:
        own = {"q": critic, "a": actor, "l": tuning}[name[0]]
        gradients = [torch.autograd.grad(each, weights[name], retain_graph=True)[0] for each in (loss, own)]
        np.testing.assert_allclose(*gradients, rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("options", "change"), [({"target_entropy": 50}, 1), ({"target_entropy": -50}, -1), ({"entropy_weight": 0.2}, 0)]
)
def test_the_entropy_weight_moves_entropy_towards_its_target(options, change):
    rig = Rig("SAC", env_of(actions=VECTOR), updates_per_step=0.125, **options)
    before = rig.learner.get_weights()["log_entropy_weight"]
    rig.update()
    assert np.sign(rig.learner.get_weights()["log_entropy_weight"] - before) == change


def test_the_best_action_is_found():
    options = {"batch_size": 64, "learning_starts": 200, "updates_per_step": 0.5, "entropy_weight": 0.05}
    rig = Rig("SAC", Aim, network={"hidden": (64,), "activation": "relu"}, **options)
    for step in range(100):
        rig.update(learning_rate=0.02 * (1 - step / 100))
    np.testing.assert_allclose(rig.policy.player().act(np.ones(1, np.float32)), 25, atol=2)


@pytest.mark.parametrize("actions", [spaces.Discrete(2), spaces.Box(0, np.inf, (1,))], ids=["discrete", "unbounded"])
def test_actions_must_be_continuous_and_bounded(actions):
    with pytest.raises(swath.InputError, match="continuous, bounded actions"):
        Rig("SAC", env_of(actions=actions))
