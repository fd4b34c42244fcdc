"""The table of the speed benchmark: what each row measures, beside whom, and what Swath must reach."""

from dataclasses import dataclass

from peers import ADAPTED


@dataclass(frozen=True)
class Entry:
    """A job of `contenders/LIBRARY_jobs.py`. The targets are for the ratio of the row's first entry to this one."""

    label: str
    library: str
    job: str
    settings: dict
    must: float | None = None
    aim: float | None = None
    at_most: float | None = None
    """In place of `must`, where the value is a cost."""
    checkout: str | None = None
    """Another copy of the repository, whose Swath and whose jobs to run."""

    @property
    def adapted_env(self):
        return env if (env := self.settings.get("env", "")).startswith(ADAPTED) else None

    @property
    def starts_ray(self):
        return self.settings.get("backend") == "ray" or (self.library == "rllib" and not self.job.startswith("sample"))


@dataclass(frozen=True)
class Row:
    work: str
    """What it measures, in Markdown."""
    entries: list[Entry]
    """Swath's first."""
    unit: str = "steps/s"
    at_most: float | None = None
    """A limit on the first entry's own value."""
    cores: int = 1
    most_rounds: int | None = None
    """One where the value is no time, and few where a round is long."""
    memory: bool = False
    """Whether to show peak memory too."""
    fresh: bool = False
    """Whether it takes processes that have done nothing else, as a measure of their memory does."""


def swath(job, settings, label="Swath", must=None, aim=None, **more):
    return Entry(label, "swath", job, settings | more, must, aim)


def sb3(job, settings, must=None, aim=None, label="SB3"):
    return Entry(label, "sb3", job, settings, must, aim)


def sbx(job, settings, must=None, aim=None):
    return Entry("SBX", "sbx", job, settings, must, aim)


def rllib(job, settings, must=None):
    return Entry("RLlib", "rllib", job, settings, must)


def other_samplers(settings):
    return [sbx("sample", settings), Entry("TorchRL", "torchrl", "sample", settings), rllib("sample", settings)]


def growth(work, unit, job, settings, **size):
    """A row for the memory of a job at ten times the given size, beside its memory at that size."""
    [(name, small)] = size.items()
    noun = "steps" if name == "capacity" else name
    larger = swath(job, settings | {name: 10 * small}, f"{10 * small:,} {noun}")
    smaller = Entry(f"{small:,} {noun}", "swath", job, settings | size, at_most=1.05)
    return Row(f"{work}, {larger.label}", [larger, smaller], unit, most_rounds=1, fresh=True)


def bare(settings, must=None, aim=None, label="envs alone", job="sample", **more):
    return Entry(label, "bare", job, settings | more, must, aim)


ONE = {"env": "CartPole-v1", "envs": 1, "fragment": 128}
MANY = ONE | {"envs": 64}
VECTOR = ONE | {"envs": 1024, "vector": True}
GYMNAX = {"env": "gymnax/CartPole-v1"}
POOL = {"env": "envpool/HalfCheetah-v5", "envs": 64, "fragment": 32}
CHEETAH = {"env": "HalfCheetah-v5", "envs": 16, "fragment": 128, "workers": 2}
# So narrow that episodes stay as long, and the draws are the only difference.
DRAWS = {"length": {"uniform": [0.499, 0.501]}, "force_mag": {"uniform": [9.99, 10.01]}}

PPO = MANY | {"minibatch": 1024, "epochs": 4}
PPO_SMALL = ONE | {"envs": 8, "fragment": 32, "minibatch": 256, "epochs": 20}
PPO_LSTM = PPO_SMALL | {"epochs": 10, "lstm": 64}
PPO_PONG = PPO_SMALL | {"env": "ALE/Pong-v5", "epochs": 4}

# `updates` follow each fragment.
DQN = ONE | {"fragment": 4, "updates": 1, "batch": 64, "buffer": 100_000, "starts": 1000, "hidden": [64, 64]}
DQN_BURSTS = DQN | {"fragment": 32, "updates": 8}
DQN_FULL = DQN_BURSTS | {"buffer": 5000, "training": "dqn"}
DQN_PONG = DQN | {"env": "ALE/Pong-v5", "batch": 32, "buffer": 4000, "starts": 4000, "hidden": None}
SAC = DQN | {"env": "Pendulum-v1", "fragment": 1, "batch": 256, "starts": 300, "hidden": [256, 256]}

SPREAD = {"env": "mpe2.simple_spread_v4", "envs": 16, "fragment": 25}
TAXI = {"env": "Taxi-v4", "envs": 16, "fragment": 128}
CAR = TAXI | {"env": "MountainCar-v0"}
SARSA = {"name": "sarsa", "trace_lambda": 0.9, "traces": "replacing"}

WINDOWS = {"fragment": 1000, "size": 10}
UNIFORM = {"floats": 17, "batch": 256, "prioritized": False}
PRIORITIZED = UNIFORM | {"capacity": 2**20, "prioritized": True}
FRAMES = {"capacity": 10_000, "shape": [84, 84], "history": 4}
VECTORS = {"shape": [17], "history": 1, "fragment": 128}
CROWD = {"agents": 10, "envs": 4, "fragment": 32}
WORKERS = {"env": "CartPole-v1", "workers": 2}
START = {"env": "CartPole-v1"}

ROWS = {
    "sample1": Row(
        "Sampling, 1 env", [swath("sample", ONE), sb3("sample", ONE, 12, 20), *other_samplers(ONE), bare(ONE)]
    ),
    "sample64": Row(
        "Sampling, 64 envs",
        [
            swath("sample", MANY),
            sb3("sample", MANY),
            *other_samplers(MANY),
            bare(MANY, 0.75, 0.9),
        ],
    ),
    "sample_vector": Row(
        "Sampling, 1,024 envs, `vector: true`",
        [swath("sample", VECTOR), sb3("sample", MANY, 20, 30, "SB3's sample64"), bare(VECTOR)],
    ),
    "sample_compiled": Row(
        "Sampling gymnax's CartPole, 1,024 envs",
        [
            swath("sample", MANY | GYMNAX, envs=1024),
            bare(MANY | GYMNAX, 0.5, 0.8, "a bare scan", "scan", envs=1024),
        ],
    ),
    "sample_envpool": Row(
        "Sampling EnvPool's HalfCheetah, 64 envs",
        [swath("sample", POOL), bare(POOL, 0.85, 0.95, "EnvPool alone", "pool")],
    ),
    "sample_history": Row(
        "`sample64` with a history of 4",
        [swath("sample", MANY, connectors=["history"]), swath("sample", MANY, "sample64", 0.85, 0.95)],
    ),
    "sample_parameters": Row(
        "`sample64` drawing two parameters",
        [swath("sample", MANY, parameters=DRAWS), swath("sample", MANY, "sample64", 0.9, 0.95)],
    ),
    "ppo": Row(
        "PPO, 64 × 128 steps, minibatch 1,024, 4 epochs",
        [swath("ppo", PPO), sb3("ppo", PPO, 4, 5), sbx("ppo", PPO), rllib("ppo", PPO)],
    ),
    "ppo_small": Row(
        "PPO, 8 × 32 steps, minibatch 256, 20 epochs",
        [swath("ppo", PPO_SMALL), sb3("ppo", PPO_SMALL, 9, 12), sbx("ppo", PPO_SMALL)],
    ),
    "ppo_vector": Row(
        "`ppo` with `vector: true`",
        [swath("ppo", PPO, vector=True), sb3("ppo", PPO, 5, label="SB3's ppo")],
    ),
    "ppo_compiled": Row(
        "`ppo` on gymnax's CartPole", [swath("ppo", PPO | GYMNAX), Entry("Rejax", "rejax", "ppo", PPO, 1, 1.3)]
    ),
    "ppo_torch": Row("`ppo` under PyTorch", [swath("ppo", PPO, framework="torch"), sb3("ppo", PPO, 1.5)]),
    "ppo_lstm": Row(
        "PPO, 8 × 32 steps, LSTM of 64, 10 epochs",
        [swath("ppo", PPO_LSTM), sb3("ppo", PPO_LSTM, 7, label="sb3-contrib")],
    ),
    "ppo_lstm_torch": Row(
        "`ppo_lstm` under PyTorch",
        [swath("ppo", PPO_LSTM, framework="torch"), sb3("ppo", PPO_LSTM, 2, label="sb3-contrib")],
    ),
    "dqn": Row(
        "DQN, batch 64, 1 update after every 4 steps", [swath("dqn", DQN), sb3("dqn", DQN, 4, 6), sbx("dqn", DQN)]
    ),
    "dqn_bursts": Row(
        "DQN, batch 64, 8 updates after every 32 steps",
        [swath("dqn", DQN_BURSTS), sb3("dqn", DQN_BURSTS, 3, 6)],
    ),
    "dqn_torch": Row("`dqn` under PyTorch", [swath("dqn", DQN, framework="torch"), sb3("dqn", DQN, 2, 3)]),
    "dqn_bursts_torch": Row(
        "`dqn_bursts` under PyTorch", [swath("dqn", DQN_BURSTS, framework="torch"), sb3("dqn", DQN_BURSTS, 2)]
    ),
    "sac": Row(
        "SAC on Pendulum, 256 × 256, batch 256, 1 update a step",
        [swath("sac", SAC), sb3("sac", SAC), sbx("sac", SAC, 1.3, 2)],
    ),
    "sac_torch": Row("`sac` under PyTorch", [swath("sac", SAC, framework="torch"), sb3("sac", SAC, 1.3, 2)]),
    "simple_spread": Row(
        "Sampling simple_spread, 16 envs",
        [swath("sample_game", SPREAD), bare(SPREAD, 0.75, job="sample_game"), rllib("sample_game", SPREAD)],
    ),
    "q_learning": Row(
        "Q-learning on Taxi, 16 envs", [swath("tabular", TAXI, algorithm={"name": "q_learning"}), bare(TAXI, 0.5, 0.7)]
    ),
    "sarsa_tiles": Row(
        "Sarsa(λ) on MountainCar, 16 envs", [swath("tabular", CAR, algorithm=SARSA), bare(CAR, 0.5, 0.7)]
    ),
    "pong_dqn": Row(
        "DQN on Pong, 4,000 steps of replay",
        [swath("dqn", DQN_PONG), sb3("dqn", DQN_PONG, 1.5, 2.5)],
        memory=True,
        fresh=True,
    ),
    "pong_ppo": Row("PPO on Pong", [swath("ppo", PPO_PONG), sb3("ppo", PPO_PONG, 1.2, 2)], memory=True, fresh=True),
    # The larger job falls out of the caches, so the same cost for each step is held only within a factor of two.
    "windows": Row(
        "Windows of 10 over a million steps",
        [
            swath("windows", WINDOWS, "a million steps", envs=1000),
            swath("windows", WINDOWS, "100,000 steps", 0.5, envs=100),
        ],
    ),
    "replay_size": Row(
        "Batches of 256 from a million steps",
        [
            swath("replay", UNIFORM, "a million steps", capacity=1_000_000),
            swath("replay", UNIFORM, "10,000 steps", 0.5, capacity=10_000),
        ],
        "batches/s",
    ),
    "sample640": Row(
        "Sampling, 640 envs", [swath("sample", MANY, "640 envs", envs=640), swath("sample", MANY, "sample64", 0.5)]
    ),
    "late_steps": Row(
        "`ppo_vector` after a million steps",
        [
            swath("ppo", PPO, "after a million", vector=True, starts=1_000_000),
            swath("ppo", PPO, "after 100,000", 0.9, vector=True, starts=100_000),
        ],
    ),
    "many_agents": Row(
        "Sampling 4 envs of 100 agents",
        [swath("sample_crowd", CROWD, "100 agents", agents=100), swath("sample_crowd", CROWD, "10 agents", 0.9)],
    ),
    "many_runs": Row(
        "Comparing 100 runs",
        [swath("compare", {"runs": 100}, "100 runs"), swath("compare", {"runs": 10}, "10 runs", 0.5)],
        "runs/s",
        most_rounds=3,
    ),
    "replay_prioritized": Row(
        "Prioritized batch of 256 and its update",
        [swath("replay", PRIORITIZED), Entry("cpprb", "cpprb", "replay", PRIORITIZED, 1)],
        "batches/s",
    ),
    "replay_bytes": Row(
        "Replay of 84 × 84 frames, history of 4, fragments of 1",
        [swath("replay_bytes", FRAMES, fragment=1), sb3("replay_bytes", FRAMES, label="SB3 at its smallest")],
        "bytes/step",
        at_most=7400,
        most_rounds=1,
    ),
    "growth_replay": growth("Replay of 17-byte observations", "bytes/step", "replay_bytes", VECTORS, capacity=10_000),
    "growth_envs": growth("A sampler's peak memory", "bytes/env", "env_bytes", ONE | {"fragment": 32}, envs=64),
    "growth_agents": growth("A sampler's peak memory", "bytes/agent", "agent_bytes", CROWD, agents=10),
    "growth_runs": growth("A comparison's peak memory", "bytes/run", "comparison_bytes", {}, runs=10),
    "growth_ppo": growth("Memory of a `ppo` run", "MiB", "run_memory", PPO | {"training": "ppo"}, steps=100_000),
    "growth_dqn": growth("Memory of a `dqn_bursts` run with full replay", "MiB", "run_memory", DQN_FULL, steps=10_000),
    "workers_process": Row(
        "Sampling HalfCheetah, 2 processes of 8 envs",
        [
            swath("sample", CHEETAH, backend="process"),
            bare(CHEETAH, 0.85, 0.95, "two bare processes", "sample_in_processes"),
        ],
        cores=2,
    ),
    "workers_process64": Row(
        "Sampling HalfCheetah, 2 processes of 32 envs",
        [
            swath("sample", CHEETAH, backend="process", envs=64),
            bare(CHEETAH, 0.85, label="two bare processes", job="sample_in_processes", envs=64),
        ],
        cores=2,
    ),
    "ppo_two_cores": Row(
        "`ppo` on two cores, with 2 worker processes",
        [swath("ppo", PPO, workers=2, backend="process"), sb3("ppo", PPO), swath("ppo", PPO, "local backend")],
        cores=2,
    ),
    "ppo_overlap": Row(
        "`ppo_small` on two cores, with 1 worker process and `overlap`",
        [
            swath("ppo", PPO_SMALL, backend="process", overlap=True),
            sb3("ppo", PPO_SMALL),
            swath("ppo", PPO_SMALL, "local backend"),
        ],
        cores=2,
    ),
    "workers_ray": Row(
        "`workers_process` on Ray",
        [swath("sample", CHEETAH, backend="ray"), swath("sample", CHEETAH, "process backend", 0.9, backend="process")],
        cores=2,
    ),
    "ppo_ray": Row(
        "`ppo` with 2 Ray workers",
        [swath("ppo", PPO, workers=2, backend="ray"), rllib("ppo", PPO | {"workers": 2}, 3)],
        cores=2,
    ),
    "worker_memory": Row(
        "A worker's private memory",
        [swath("worker_memory", WORKERS), sb3("worker_memory", WORKERS), rllib("worker_memory", WORKERS)],
        "MiB",
        60,
        most_rounds=1,
    ),
    "cold_start": Row(
        "From the command to the first env step",
        [swath("cold_start", START), sb3("cold_start", START), rllib("cold_start", START)],
        "s",
        at_most=3,
        most_rounds=3,
    ),
}
