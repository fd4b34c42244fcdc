"""A tiny run of every algorithm, with the features that add state to a checkpoint, and of unusual envs."""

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
SEARCH = {"ensemble_size": 2, "plan_length": 2, "candidates": 4}
PETS = SEARCH | {"name": "pets", "learning_starts": 16, "batch_size": 4, "updates_per_step": 1, "model_hidden": [4]}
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
    **{name: neural({"name": name} | REPLAY, "Pendulum-v1") for name in ("td3", "crossq", "iql")},
    "pets": {"env": "Pendulum-v1", "algorithm": PETS, "framework": "torch"},
    "mbpo": neural({"name": "mbpo"} | REPLAY | ENSEMBLE | IMAGINED, "Pendulum-v1"),
    "pqn": neural({"name": "pqn", "epochs": 1, "minibatch_size": 16}),
    "impala": neural("impala"),
    "apex": neural({"name": "apex"} | REPLAY),
    "q_learning": {"env": "FrozenLake-v1", "algorithm": {"name": "q_learning", "trace_lambda": 0.5}},
    "sarsa": {"env": "CliffWalking-v1", "algorithm": {"name": "sarsa", "n_step": 3}},
    "expected_sarsa": {"env": "CliffWalking-v1", "algorithm": "expected_sarsa"},
    **{name: {"env": "swath/RandomWalk-v0", "algorithm": name} for name in ("td_prediction", "monte_carlo")},
    **{name: {"env": "FrozenLake-v1", "algorithm": name} for name in ("dyna_q", "dyna_q_plus", "prioritized_sweeping")},
}

BOLD = PPO | {"learning_rate": {"start": 0.8, "end": 0.0003, "steps": STOPPED_AT}}
"""Its past versions play differently. It slows down before it is stored, so that rounding does not grow."""
BONUSES = [
    {"name": "none", "value": 0, "completion_criteria": {"measure": "reward", "threshold": -1, "min_lesson_length": 2}},
    {"name": "some", "value": 1, "completion_criteria": {"measure": "reward", "threshold": -1, "min_lesson_length": 8}},
    {"name": "much", "value": 2},
]


def own(name, algorithm=PPO, **more):
    return neural(algorithm, f"stored.stored_envs:{name}") | more


CASES = {
    "offset_actions": own("Thermostat"),
    "rescaled_actions": own("Thermostat", connectors=["normalize", "rescale_actions"]),
    "game_with_box_actions": own("Rooms"),
    "grid_of_codes": own("Codes"),
    "stacked_frames": own("Frames"),
    "noisy_quantiles": own(
        "Frames",
        {"name": "dqn", "quantiles": 2, "noisy": True} | REPLAY,
        network={"hidden": [], "cnn": {"impala": {"filters": [2], "size": 2}}},
    ),
    "large_float64": own("Clock"),
    "tuple_argument": own("Goal", env={"id": "stored.stored_envs:Goal", "kwargs": {"goal": (1, 1)}}),
    "normalizing_wrapper": neural(
        PPO, {"id": "stored.stored_envs:Guess", "wrappers": ["gymnasium.wrappers:NormalizeObservation"]}
    ),
    "normalizing_function": own("normalized"),
    "mask_method": own("Forbidding"),
    "resampling_interval": own(
        "Guess", environment_parameters={"resampling-interval": 12, "bonus": {"uniform": [0, 1]}}
    ),
    "rate_falls_to_zero": own(
        "Guess", PPO | {"learning_rate": {"start": 0.001, "end": 0}}, stop={"episodes": 18}, horizon=100
    ),
    "lessons_by_reward": own("Guess", environment_parameters={"bonus": {"curriculum": BONUSES}}),
    "jax_env": own("Slide", environment_parameters={"push": {"uniform": [1, 2]}}),
    "adr_with_delay": neural(
        PPO,
        environment_parameters={
            "length": {"uniform": [0.1, 2]},
            "action_delay": {"integers": [0, 2]},
            "observation_noise": 0.1,
        },
        teacher={"name": "adr", "low": 1, "high": 2, "episodes": 1, "moves": 2},
    ),
    "level_replay": own("Guess", teacher="level_replay"),
    "varied_pool": neural(BOLD, GAME, self_play={"every": 16, "swap_every": 16, "share": 1.0}),
}
"""Runs that a new default could change, and runs whose results hang on one part of their state."""


def config_of(name, steps):
    return {
        "preset": "none",
        "sampling": {"workers": 1, "envs_per_worker": 2, "fragment_length": 8},
        "stop": {"steps": steps},
        "horizon": TOTAL,
        "evaluation": {"episodes": 0},
        "logging": {"tensorboard": False, "every": 32},
    } | (CONFIGS | CASES)[name]
