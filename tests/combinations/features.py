"""The features that a run combines, and the one table of what is refused. docs/combinations.md is made from it."""

from typing import NamedTuple

FEATURES = {
    "algorithm": (
        *("ppo", "impala", "bc", "dqn", "apex", "pqn", "sac", "iql", "mbpo", "pets"),
        *("control", "planning", "prediction"),
    ),
    "action": ("discrete", "box", "multi_discrete", "multi_binary", "nested"),
    "observation": ("box", "image", "discrete", "nested"),
    "connector": ("none", "normalize", "history", "on_batches", "on_episodes"),
    "agents": ("one", "parallel", "turns"),
    "policies": ("shared", "separate", "self_play"),
    "memory": ("none", "lstm", "gru"),
    "mask": ("none", "observation", "info"),
    "parameters": ("none", "drawn", "curriculum", "teacher"),
    "envs": ("separate", "vector"),
    "backend": ("local", "process", "ray"),
    "overlap": ("no", "yes"),
    "framework": ("jax", "torch", "torch_threads"),
    "learners": ("one", "two"),
    "replay": ("host", "device"),
    "resume": ("no", "yes"),
}
TABULAR = {
    "control": ("q_learning", "sarsa", "expected_sarsa"),
    "planning": ("dyna_q", "dyna_q_plus", "prioritized_sweeping"),
    "prediction": ("td_prediction", "monte_carlo"),
}
ALIKE = TABULAR | {"sac": ("sac", "td3", "crossq")}
"""Algorithms that differ only in their update share a level, and take its rows in turn."""


class Refusal(NamedTuple):
    """Any of the `first` levels with any of the `second` is refused, with a message that `says` this."""

    first: tuple
    second: tuple
    says: str
    why: str

    @property
    def pairs(self):
        return [(one, other) for one in self.first for other in self.second]


def levels(feature, *names):
    assert set(names) <= set(FEATURES[feature])
    return tuple((feature, name) for name in names)


def all_but(feature, *names):
    return levels(feature, *(name for name in FEATURES[feature] if name not in names))


TABLES = levels("algorithm", *TABULAR)
IDLE = dict.fromkeys(TABLES, ("framework",)) | {
    ("algorithm", "bc"): ("agents", "parameters", "envs", "backend"),
    ("algorithm", "impala"): ("resume", "overlap"),
    ("algorithm", "apex"): ("resume", "overlap"),
    ("overlap", "yes"): ("resume",),
}
"""The features that a level leaves unused or only partly checked. Its runs count for no other pair with them."""
SHARDS_ON_DEVICE = {("algorithm", "apex"), ("backend", "ray"), ("replay", "device")}
"""The one refusal that takes three levels."""
REFUSALS = [
    Refusal(
        levels("algorithm", "bc"),
        levels("overlap", "yes"),
        "sampling.overlap needs episodes that the policy plays",
        "Nothing is sampled",
    ),
    Refusal(
        levels("algorithm", "dqn", "apex", "pqn", "control", "planning"),
        all_but("action", "discrete"),
        "needs Discrete actions",
        "They keep a value for each action",
    ),
    Refusal(
        levels("algorithm", "sac", "mbpo", "pets"),
        levels("action", "discrete", "multi_discrete", "multi_binary"),
        "needs continuous, bounded actions",
        "They search for the best action by small changes to it",
    ),
    Refusal(
        levels("algorithm", "mbpo", "pets"),
        levels("observation", "image", "discrete"),
        "needs Boxes of floats",
        "Their model predicts a Gaussian change of each number",
    ),
    Refusal(
        levels("algorithm", "mbpo"),
        all_but("memory", "none") + levels("connector", "history", "on_episodes"),
        "an imagined rollout has no past",
        "An imagined rollout has no past",
    ),
    Refusal(
        levels("algorithm", "pets"),
        all_but("connector", "none") + all_but("memory", "none") + levels("learners", "two"),
        "does not apply to pets",
        "Its only network is the model, which reads one raw observation",
    ),
    Refusal(
        levels("algorithm", "bc"),
        all_but("policies", "shared"),
        "a dataset holds one agent's episodes",
        "A Minari dataset holds one agent's episodes",
    ),
    Refusal(
        levels("algorithm", "bc"),
        levels("parameters", "curriculum", "teacher"),
        "needs episodes that the policy plays",
        "They go by how well the policy plays, and recorded episodes do not show that",
    ),
    Refusal(
        levels("algorithm", "control", "prediction"),
        levels("observation", "image"),
        "entries, and the limit is",
        "A table holds at most 10 million entries",
    ),
    Refusal(
        levels("algorithm", "planning"),
        levels("observation", "box", "image"),
        "needs whole-numbered observations|entries, and the limit is",
        "The model has a row for each state, and takes no tiles",
    ),
    Refusal(
        TABLES,
        all_but("connector", "none")
        + all_but("memory", "none")
        + all_but("framework", "jax")
        + levels("learners", "two"),
        "does not apply to a tabular algorithm",
        "Raw observations index one table in NumPy. `env.wrappers` can change them",
    ),
    Refusal(
        levels("algorithm", "ppo", "impala", "pqn", "bc", "pets") + TABLES,
        levels("replay", "device"),
        "replay_on_device",
        "They have no replay buffer for a policy to learn from",
    ),
    Refusal(
        levels("algorithm", "mbpo"),
        levels("replay", "device"),
        "rollouts are imagined on the host",
        "Rollouts are imagined on the host",
    ),
    Refusal(
        levels("algorithm", "prediction"),
        levels("policies", "self_play"),
        "self_play needs a policy that learns to act",
        "The policy whose values are predicted is fixed, so it has no past versions",
    ),
    Refusal(
        all_but("mask", "none"),
        levels("action", "box", "multi_binary") + levels("algorithm", "sac", "mbpo", "pets"),
        "restricts only Discrete and MultiDiscrete",
        "A mask restricts a choice among Discrete or MultiDiscrete actions",
    ),
    Refusal(
        levels("envs", "vector"),
        all_but("agents", "one"),
        "is not a gymnasium.vector.VectorEnv",
        "PettingZoo has no vector envs",
    ),
    Refusal(
        all_but("policies", "shared"),
        levels("agents", "one") + levels("envs", "vector"),
        "need a PettingZoo env",
        "They need a game",
    ),
]
