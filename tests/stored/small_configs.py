"""A tiny run of every algorithm, with the features that add state to a checkpoint.

`python tests/stored/small_configs.py` stores one of each under the present format version, unless it is there
already. Stored runs are never changed: every later Swath must open them.
"""

from pathlib import Path

import swath
from swath.files.states import FORMAT_VERSION

STOPPED_AT, TOTAL = 64, 128
NETWORK = {"network": {"hidden": [4], "memory_size": 2}, "framework": "torch"}
REPLAY = {"buffer_size": 100, "learning_starts": 16, "batch_size": 4, "updates_per_step": 0.25}
PPO = {"name": "ppo", "epochs": 1, "minibatch_size": 16}
LESSONS = [
    {"name": "short", "value": 0.4, "completion_criteria": {"measure": "progress", "threshold": 0.3}},
    {"name": "long", "value": 0.6, "completion_criteria": {"measure": "progress", "threshold": 0.7}},
    {"name": "any", "value": {"uniform": [0.3, 0.8]}},
]
ENSEMBLE = {"ensemble_size": 2, "model_hidden": [4], "model_batch_size": 4, "model_updates_per_step": 0.25}
IMAGINED = {"imagined_per_step": 1, "imagined_buffer_size": 50, "real_share": 0.5}
GAME = "classic/tictactoe-v3"


def neural(algorithm, env="CartPole-v1", memory="none", **more):
    return NETWORK | {"env": env, "algorithm": algorithm, "network": NETWORK["network"] | {"memory": memory}} | more


CONFIGS = {
    "ppo": neural(PPO, memory="lstm", connectors=["normalize", {"history": {"observations": 2, "rewards": 1}}]),
    "ppo_jax": neural(PPO, "Pendulum-v1", framework="jax"),
    "curriculum": neural(PPO, environment_parameters={"length": {"curriculum": LESSONS}}),
    "self_play": neural(PPO, GAME, self_play={"every": 32, "swap_every": 16}),
    "ppo_against_dqn": neural(
        PPO, GAME, policies={"player_1": {}, "player_2": {"algorithm": {"name": "dqn"} | REPLAY}}
    ),
    "dqn": neural({"name": "dqn", "prioritized": True, "n_step": 2, "sequence_length": 2} | REPLAY, memory="gru"),
    "sac": neural({"name": "sac"} | REPLAY, "Pendulum-v1", connectors=["history"]),
    "mbpo": neural({"name": "mbpo"} | REPLAY | ENSEMBLE | IMAGINED, "Pendulum-v1"),
    "impala": neural("impala"),
    "apex": neural({"name": "apex"} | REPLAY),
    "q_learning": {"env": "FrozenLake-v1", "algorithm": {"name": "q_learning", "trace_lambda": 0.5}},
    "sarsa": {"env": "CliffWalking-v1", "algorithm": {"name": "sarsa", "n_step": 3}},
    "expected_sarsa": {"env": "CliffWalking-v1", "algorithm": "expected_sarsa"},
    **{name: {"env": "swath/RandomWalk-v0", "algorithm": name} for name in ("td_prediction", "monte_carlo")},
    **{name: {"env": "FrozenLake-v1", "algorithm": name} for name in ("dyna_q", "dyna_q_plus", "prioritized_sweeping")},
}


def config_of(name, steps):
    return CONFIGS[name] | {
        "preset": "none",
        "sampling": {"workers": 1, "envs_per_worker": 2, "fragment_length": 8},
        "stop": {"steps": steps},
        "horizon": TOTAL,
        "evaluation": {"episodes": 0},
        "logging": {"tensorboard": False, "every": 32},
    }


if __name__ == "__main__":
    for name in CONFIGS:
        if not (folder := Path(__file__).parent / f"format-{FORMAT_VERSION}" / name).exists():
            swath.train(config_of(name, STOPPED_AT), folder)
            for unneeded in (folder / ".lock", *folder.glob("best_*")):
                unneeded.unlink()
