"""The smallest run that has a row's levels."""

from combinations import toys
from combinations.features import TABULAR

import swath

STEPS, STOPPED_AT = 96, 48
REPLAY = {"buffer_size": 200, "learning_starts": 8, "batch_size": 8, "updates_per_step": 0.25, "sequence_length": 2}
MODEL = {"ensemble_size": 2, "model_hidden": [4], "model_batch_size": 4, "model_updates_per_step": 0.25}
SEARCH = {"ensemble_size": 2, "plan_length": 2, "candidates": 4}
SETTINGS = {
    "ppo": {"epochs": 1, "minibatch_size": 64, "sequence_length": 4},
    "pqn": {"epochs": 1, "minibatch_size": 64, "sequence_length": 4},
    "impala": {"sequence_length": 4},
    "bc": {"sequence_length": 4},
    "dqn": REPLAY | {"n_step": 2, "target_every": 4},
    "apex": REPLAY | {"quantiles": 3, "noisy": True},
    **dict.fromkeys(("sac", "td3", "crossq", "iql"), REPLAY),
    "pets": SEARCH | {"learning_starts": 8, "batch_size": 4, "updates_per_step": 1, "model_hidden": [4]},
    "mbpo": REPLAY | MODEL | {"imagined_per_step": 1, "imagined_buffer_size": 50, "real_share": 0.5},
}
CONNECTORS = {
    "none": [],
    "normalize": ["normalize"],
    "history": [{"history": {"observations": 3, "actions": 1, "rewards": 1}}],
    "on_batches": ["combinations.toys:on_batches"],
    "on_episodes": ["combinations.toys:on_episodes"],
}
LESSONS = [
    {"value": 2.0, "completion_criteria": {"measure": "progress", "threshold": 0.2, "signal_smoothing": False}},
    {"value": {"uniform": [3, 4]}},
]
PARAMETERS = {"none": None, "drawn": {"pay": {"uniform": [3, 4]}}, "curriculum": {"pay": {"curriculum": LESSONS}}}
PARAMETERS["teacher"] = PARAMETERS["drawn"] | {"action_noise": 0.3}
POLICIES = {
    "separate": {"policies": {agent: {} for agent in toys.AGENTS}},
    "self_play": {"self_play": {"every": 24, "swap_every": 24}},
}


def rules_of(row):
    """The arguments of the row's env. A nested space has the fields that the algorithm takes."""
    observed = {"mbpo": "box", "pets": "box", "planning": "discrete"}.get(row["algorithm"])
    acted = "box" if row["algorithm"] in ("sac", "mbpo", "pets") else None
    return {
        "agents": row["agents"],
        "observation": [row["observation"], observed],
        "action": [row["action"], acted],
        "mask": row["mask"],
    }


def config_of(row, algorithm, **rules):
    """`algorithm` is a name that the row's level stands for."""
    network = {} if row["algorithm"] in (*TABULAR, "pets") else {"hidden": [4], "memory_size": 3, "activation": "tanh"}
    replay = {"replay_on_device": True} if row["replay"] == "device" else {}
    return POLICIES.get(row["policies"], {}) | {
        "env": {
            "id": "combinations.jax_toy:Toy" if row["envs"] == "jax" else "combinations.toys:make",
            "kwargs": rules_of(row) | {"needs_pay": row["parameters"] != "none"} | rules,
            "vector": row["envs"] == "vector",
        },
        "algorithm": {"name": algorithm} | SETTINGS.get(algorithm, {}) | replay,
        "framework": row["framework"].removesuffix("_threads"),
        "learners": 1 + (row["learners"] == "two"),
        "network": network | {"memory": row["memory"]},
        "connectors": CONNECTORS[row["connector"]],
        "environment_parameters": PARAMETERS[row["parameters"]],
        "teacher": {"name": "level_replay", "seeds": False} if row["parameters"] == "teacher" else None,
        "sampling": {
            "overlap": row["overlap"] == "yes",
            "backend": row["backend"],
            "workers": 2,
            "envs_per_worker": 2,
            "fragment_length": 6,
            "max_restarts": 0,
            "timeout": 600,
        },
        "dataset": recorded(row) if algorithm == "bc" else None,
        "stop": {"steps": STEPS},
        "horizon": STEPS,
        "evaluation": {"episodes": 2},
        "logging": {"tensorboard": False},
    }


def recorded(row):
    """The id of a new dataset of random play in the row's env."""
    env = {"id": toys.make, "kwargs": rules_of(row) | {"agents": "one"}}
    if row["action"] in ("box", "multi_binary"):  # refusing that is left to the run
        env["action_masks"] = False
    with swath.Sampler(swath.WorkerFactory(env), swath.RandomPolicy()) as sampler:
        swath.write_dataset("random-v0", sampler.sample(episodes=8).episodes())
    return "random-v0"
