"""The losses of TD3, CrossQ and IQL beside the papers' equations, written out with PyTorch's own layers."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from learning.rigs import env_of, shaken
from replay.rigs import Rig

import swath
from swath.algorithms import crossq
from swath.frameworks import load_framework
from swath.networks.predictions import TARGET, BoundModel

BOUNDS = spaces.Box(10, 30, (3,), np.float32)
OPS = load_framework("torch")


class Case:
    """A linear network with other weights in its targets, and 32 steps from replay."""

    def __init__(self, name, actions=BOUNDS, hidden=(), **options):
        network = {"hidden": (), "critic_hidden": hidden, "activation": "relu"}
        self.rig = rig = Rig(name, env_of(actions=actions, length=3), network=network, learning_starts=99, **options)
        rig.update()
        drawn, trained = rig.trainer.replay.sample(32, pad=True), rig.learner.get_weights()
        slow = {TARGET + name: x for name, x in shaken(trained, seed=1).items()} if name != "CrossQ" else {}
        self.weights = {name: x.requires_grad_() for name, x in OPS.to_device(trained, "cpu").items()}
        self.weights |= OPS.to_device(slow, "cpu")
        self.steps = swath.Windows(*OPS.to_device((drawn.columns, drawn.rows, drawn.mask), "cpu"))
        self.model, self.algorithm = BoundModel(rig.learner.model, self.weights), rig.algorithm
        self.now, self.later = self.steps.observations[:, 0], self.steps.next_observations[:, 0]
        self.rewards, self.goes_on = self.steps.rewards.float(), ~self.steps.terminated
        self.noise = torch.randn(32, 1, 3, generator=torch.Generator().manual_seed(0))

    @property
    def actions(self):
        return (self.steps.actions[:, 0] - 20) / 10

    def linear(self, name, *inputs):
        return torch.cat(inputs, -1) @ self.weights[f"{name}/0/weight"] + self.weights[f"{name}/0/bias"]

    def require_same(self, found, wanted, *prefixes):
        """In value, and in the gradient of the weights with these prefixes."""
        assert found.item() == pytest.approx(wanted.item(), rel=1e-4)
        own = [x for name, x in self.weights.items() if name.startswith(prefixes) and not name.endswith(KEPT)]
        for pair in zip(*(torch.autograd.grad(x, own, retain_graph=True) for x in (found, wanted)), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-4)


KEPT = ("mean", "variance", "updates")


@pytest.mark.parametrize("cloning", [{}, {"cloning": 0.4}], ids=str)
def test_td3(cloning):
    case = Case("TD3", target_noise=0.6, target_noise_clip=0.7)
    smoothed = (case.linear(TARGET + "actor", case.later).tanh() + (0.6 * case.noise[:, 0]).clamp(-0.7, 0.7)).clamp(
        -1, 1
    )
    targets = case.rewards + 0.9 * case.goes_on * case.linear(TARGET + "q", case.later, smoothed).min(0).values
    critic = ((case.linear("q", case.now, case.actions) - targets) ** 2).sum(0).mean() / 2
    case.require_same(case.algorithm.loss(case.model, case.steps, {"noise": case.noise})[0], critic, "q/")

    chosen = case.linear("actor", case.now).tanh()
    worth = case.linear("q", case.now, chosen)[0]
    ours, theirs = (case.linear("q", case.now, each).min(0).values for each in (chosen, case.actions))
    square = ((chosen - case.actions) ** 2).sum(-1).mean()
    slope = (((ours - theirs) ** 2).mean() / square).sqrt().detach()
    actor = -worth.mean() + cloning.get("cloning", 0) * slope * square / 0.4
    case.require_same(case.algorithm.actor_loss(case.model, case.steps, cloning)[0], actor, "actor/")


@pytest.mark.parametrize(("name", "delay"), [("TD3", 2), ("CrossQ", 3), ("SAC", 4)])
def test_the_actor_moves_once_in_so_many_updates_and_only_td3s_targets_wait_for_it(name, delay):
    rig = Rig(name, env_of(actions=BOUNDS), updates_per_step=1 / 8, **{"policy_delay": 4} if name == "SAC" else {})
    for update in range(1, 2 * delay + 1):
        before, targets = rig.learner.get_weights(), rig.learner.get_state()["optimizer"]["targets"]
        rig.update()
        moved = {key.split("/")[0] for key, x in rig.learner.get_weights().items() if (x != before[key]).any()}
        actor = {"actor"} if name == "TD3" else {"actor", "log_entropy_weight"}
        assert moved == {"q"} | (set() if update % delay else actor)
        have_moved = (rig.learner.get_state()["optimizer"]["targets"] != targets).any()
        assert have_moved == {"TD3": update % delay == 0, "CrossQ": False, "SAC": True}[name]


@pytest.mark.parametrize("is_warm", [False, True])
def test_crossq_normalizes_both_pairs_together_and_its_actor_uses_the_running_statistics(is_warm):
    case = Case("CrossQ", hidden=(5,), entropy_weight=0.3)
    weights = case.weights
    weights["q/updates"] = torch.tensor(float(crossq.WARM_UP - 1 + is_warm))
    for layer in range(2):
        weights[f"q/{layer}/mean"] = weights[f"q/{layer}/gain"].detach() - 0.5
        weights[f"q/{layer}/variance"] = weights[f"q/{layer}/gain"].detach() ** 2 + 0.01

    def critic(member, x, training, running):
        for layer in range(2):
            own = {key: weights[f"q/{layer}/{key}"][member] for key in ("weight", "bias", "gain", "offset", *KEPT[:2])}
            mean, variance = own["mean"][0], own["variance"][0]
            running[member, layer] = 0.99 * mean + 0.01 * x.mean(0), 0.99 * variance + 0.01 * x.var(0, correction=0)
            y = torch.nn.functional.batch_norm(
                x, *(None, None) if training else (mean, variance), training=training, eps=1e-3
            )
            if training and is_warm:
                r = ((x.var(0, correction=0) + 1e-3) / (variance + 1e-3)).sqrt().clamp(1 / 3, 3)
                y = y * r.detach() + ((x.mean(0) - mean) / (variance + 1e-3).sqrt()).clamp(-5, 5).detach()
            x = (y * own["gain"] + own["offset"]) @ own["weight"] + own["bias"]
            x = x if layer else x.relu()
        return x

    actions, log_probs = (x.detach() for x in case.model(case.steps.next).policy.draw(case.noise))
    both, running = (
        torch.cat([torch.cat([case.now, case.actions], 1), torch.cat([case.later, (actions[:, 0] - 20) / 10], 1)]),
        {},
    )
    now, later = torch.stack([critic(member, both, True, running) for member in range(2)]).chunk(2, 1)
    targets = case.rewards + 0.9 * case.goes_on * (later.min(0).values - 0.3 * log_probs)
    settings = {"noise": case.noise, "later_noise": case.noise}
    found = case.algorithm.loss(case.model, case.steps, settings)[0]
    case.require_same(found, ((now - targets.detach()) ** 2).sum(0).mean() / 2, "q/")
    for (member, layer), moments in running.items():
        written = [case.model.written[f"q/{layer}/{key}"][member, 0].detach() for key in KEPT[:2]]
        np.testing.assert_allclose(written, [x.detach() for x in moments], rtol=1e-4, atol=1e-6)

    actions, log_probs = case.model(case.steps).policy.draw(case.noise)
    pairs = torch.cat([case.now, (actions[:, 0] - 20) / 10], 1)
    actor = (0.3 * log_probs - torch.minimum(*(critic(member, pairs, False, {}) for member in range(2)))).mean()
    case.require_same(case.algorithm.actor_loss(case.model, case.steps, settings)[0], actor, "actor/")


@pytest.mark.parametrize("space", [BOUNDS, spaces.Discrete(3)], ids=["continuous", "discrete"])
def test_iql(space):
    case = Case("IQL", space, expectile=0.8, inverse_temperature=3)
    outputs = case.linear("actor", case.now)
    if space is BOUNDS:
        taken, (mean, log_std) = case.actions, outputs.chunk(2, -1)
        gaussian = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
        squashed = torch.distributions.TransformedDistribution(gaussian, torch.distributions.TanhTransform())
        log_probs = squashed.log_prob(taken.clamp(-0.99, 0.99)).sum(-1)
    else:
        taken = torch.eye(3)[case.steps.actions[:, 0]]
        log_probs = (outputs.log_softmax(-1) * taken).sum(-1)

    targets = case.rewards + 0.9 * case.goes_on * case.linear("v", case.later)[0].detach()
    critic = ((case.linear("q", case.now, taken) - targets) ** 2).sum(0).mean() / 2
    gaps = (case.linear(TARGET + "q", case.now, taken).min(0).values - case.linear("v", case.now)[0])[:, 0]
    value = ((0.8 - (gaps < 0).float()).abs() * gaps**2).mean()
    shares = (3 * gaps / gaps.square().mean().sqrt()).clamp(max=4.6).softmax(0).detach()
    loss, _ = case.algorithm.loss(case.model, case.steps, {})
    case.require_same(loss, critic + value - shares @ log_probs, "q/", "v/", "actor/")
