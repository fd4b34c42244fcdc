"""TorchRL's collector in this process, in the fastest of its ordinary set-ups."""

import gymnasium
import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, GymWrapper
from torchrl.modules import MLP, ProbabilisticActor


def sample(meter, env, envs, fragment):
    torch.distributions.Distribution.set_default_validate_args(False)
    group = GymEnv(env, categorical_action_encoding=True) if envs == 1 else _together(env, envs)
    network = MLP(
        group.observation_spec["observation"].shape[-1],
        group.action_spec.n,
        num_cells=[64, 64],
        activation_class=torch.nn.Tanh,
    )
    actor = ProbabilisticActor(
        TensorDictModule(network, ["observation"], ["logits"]),
        in_keys=["logits"],
        spec=group.action_spec,
        distribution_class=torch.distributions.Categorical,
        return_log_prob=True,
    )
    collector = Collector(
        group, actor, frames_per_batch=envs * fragment, track_traj_ids=False, auto_register_policy_transforms=False
    )
    try:
        for batch in collector:
            meter.tick(batch.numel())
    finally:
        collector.shutdown()


def _together(env, count):
    """Gymnasium's loop over separate envs is several times as fast as `SerialEnv`, most of all if TorchRL resets."""
    options = {"autoreset_mode": gymnasium.vector.AutoresetMode.DISABLED}
    return GymWrapper(gymnasium.make_vec(env, count, "sync", options), categorical_action_encoding=True)
