"""The typed config. Docstrings of fields are the config reference."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from swath.config import teachers
from swath.config.algorithms import find_algorithm
from swath.errors import suggest
from swath.files.references import PYTHON_ONLY
from swath.learning.algorithm import Algorithm
from swath.networks.cnns import CNNS
from swath.networks.memories import MEMORIES
from swath.settings import Count, Fraction, NonNegative, Number, Positive, Settings, Whole, fixed_path, switch


class EnvConfig(Settings):
    id: Any
    """The env to train on: a Gymnasium id, `module:Id-v0`, `module:callable`, or from Python a class or function that
    makes the env. An id may also start with `gymnax/`, `pgx/`, `playground/` or `envpool/`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments to make the env with."""
    wrappers: tuple[Any, ...] = ()
    """Wrappers to apply, innermost first. Each is a Gymnasium wrapper's name, `module:Class` or `{name: arguments}`."""
    vector: bool = False
    """Use the env's own vector implementation in place of separate envs."""
    action_masks: bool = True
    """Whether an `action_mask` in the info, or else the env's `action_masks()`, restricts the actions."""


def _memory(kind: Any) -> Any:
    if (
        isinstance(kind, str)
        and kind
        and kind not in (known := ("none", *MEMORIES))
        and not kind.startswith(PYTHON_ONLY)
        and ":" not in kind
    ):
        raise ValueError(f"unknown memory {kind}; {suggest(kind, known)}")
    return kind or "none"


def _cnn(kind: Any) -> Any:
    name = next(iter(kind)) if isinstance(kind, dict) and len(kind) == 1 else kind
    if kind is not None and (not isinstance(name, str) or name not in CNNS):
        raise ValueError(f"unknown cnn {name}; {suggest(str(name), CNNS)}")
    return kind


class NetworkConfig(Settings):
    hidden: tuple[Count, ...] = (64, 64)
    """The sizes of the hidden layers of the actor's MLP."""
    critic_hidden: tuple[Count, ...] | None = None
    """The sizes of the hidden layers of each critic's MLP. By default they are the same as `hidden`."""
    trunk: tuple[Count, ...] = ()
    """The sizes of the layers after the encoder that the actor and the critics share."""
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"] = "tanh"
    """The activation function of the MLPs' hidden layers."""
    layer_norm: bool = False
    """Apply layer normalization before each activation of the MLPs and CNNs."""
    residual: bool = False
    """Add a skip connection around each hidden layer that is as wide as the one before it."""
    memory: Annotated[Any, BeforeValidator(_memory)] = "none"
    """The recurrent layer: `none`, `lstm`, `gru`, or a `swath.Memory` of your own."""
    memory_size: Count = 64
    """The number of units in the recurrent layer."""
    log_std: Number = 0.0
    """The initial log standard deviation of a Gaussian policy, in units of half the action's range. SAC's and TD3's
    policies do not use it."""
    actor_only: tuple[str, ...] = ()
    """Keys of a Dict observation that only the actor sees. Critics then have an encoder of their own."""
    critic_only: tuple[str, ...] = ()
    """Keys of a Dict observation that only the critic sees. The key `parameters` gives the critic the environment
    parameters."""
    sees_parameters: bool = False
    """Add the environment parameters to the observations, for example to train a teacher policy for `distill`."""
    cnn: Annotated[Any, BeforeValidator(_cnn)] = None
    """The CNN that encodes each image: `small`, `nature`, `impala`, or `{name: {filters: [16, 32], size: 256}}`. The
    default is `nature` for an image of at least 36 × 36 pixels, and otherwise `small`."""
    encoder: Any = None
    """A custom feature extractor, which is a `swath.Encoder`: its class, `module:Class` or
    `{module:Class: arguments}`."""
    head: Any = None
    """A custom `swath.Head`, which turns the actor's outputs into an action distribution. It replaces the
    algorithm's."""
    module: Any = None
    """A custom network: a `torch.nn.Module`, a JAX `init`/`apply` pair, or the `module:name` of what makes one."""


class RayConfig(Settings):
    address: str | None = None
    """The address of a running Ray cluster. The default is `RAY_ADDRESS`. Without either, a private cluster is
    started."""
    resources: dict[str, NonNegative] = Field(default_factory=dict)
    """The Ray resources that each worker needs, such as `{CPU: 1, GPU: 0.25}`. The default is one CPU."""
    runtime_env: dict[str, Any] = Field(default_factory=dict)
    """Ray's `runtime_env` option for the workers."""


class SamplingConfig(Settings):
    backend: Literal["local", "process", "ray"] = "local"
    """Where workers run: in this process, in subprocesses or on Ray. It changes the speed and nothing else."""
    workers: Count = 1
    """The number of workers that collect experience."""
    envs_per_worker: Count = 16
    """The number of envs that each worker steps."""
    fragment_length: Count = 128
    """The rollout length: the steps that each env takes for one batch, like `n_steps` in Stable-Baselines3."""
    episodes: Count | None = None
    """Learn from this many complete episodes at a time, in place of fragments."""
    overlap: bool = False
    """Sample the next batch while learning from this one, which saves time only outside the local backend. Workers then
    act with weights that are one update old, PPO's `kl` and `target_kl` count that update too, and a resumed run is not
    exact."""
    max_episode_length: Count | None = None
    """Truncate episodes after this many steps."""
    timeout: Positive = 60
    """The longest that one env call may take in training or evaluation, in seconds. The local backend has no
    timeout."""
    max_restarts: Whole = 5
    """How many failed workers are replaced before the run stops."""
    max_lag: Whole | None = None
    """With an asynchronous algorithm, drop any batch that was sampled with weights more than this many updates old."""
    ray: RayConfig = RayConfig()
    """Settings of the `ray` backend."""
    device: Literal["cpu", "gpu"] = "cpu"
    """The device on which CNNs and custom networks choose actions, and on which a `JaxEnv` runs."""
    compiled: bool = True
    """Collect each fragment of a `JaxEnv` in one compiled call. Otherwise the env is stepped from Python, more
    slowly."""
    keep_infos: bool = True
    """Keep the env's info dicts in the batches that hooks see."""
    keep_frames: bool = False
    """Keep rendered frames in the batches that hooks see."""
    worker_class: Any = None
    """A custom worker: a subclass of `swath.Worker`, or its `module:Class`."""


class StopConfig(Settings):
    """The run ends when any of these conditions is met. If none is set, it ends after a million steps."""

    steps: Count | None = None
    """Stop after this many env steps."""
    episodes: Count | None = None
    """Stop after this many training episodes have ended."""
    seconds: Positive | None = None
    """Stop after this many seconds of training."""
    return_mean: Number | None = None
    """Stop once the mean return of the last 100 training episodes reaches this value."""
    patience: Count | None = None
    """Stop once the mean return of the last 100 training episodes has not improved for this many steps."""


class EvaluationConfig(Settings):
    episodes: Whole = 20
    """The number of episodes in each evaluation, played greedily on separate envs. 0 turns evaluation off."""
    every: Count | None = None
    """The number of steps between evaluations. With or without it, the policy is evaluated when training finishes."""
    max_episode_length: Count = 10_000
    """The time limit of evaluation episodes in an env that has none, where a greedy policy might never finish. If left
    at its default, it rises to the length of the longest training episode."""


class CheckpointConfig(Settings):
    every: Count | None = None
    """The number of steps between checkpoints. With or without it, one is saved when the run ends or is interrupted."""
    every_seconds: Positive | None = 300
    """The longest time between checkpoints, in seconds."""
    keep: Count = 3
    """How many of the latest checkpoints to keep, in addition to the best one."""


def _trackers(given: Any) -> Any:
    given = [given] if isinstance(given, str | Mapping) else given
    for each in given if isinstance(given, list | tuple) else ():
        name, known = next(iter(each), None) if isinstance(each, Mapping) else each, ("mlflow", "wandb")
        if name not in known:
            raise ValueError(f"unknown tracker {name}; {suggest(str(name), known)}")
    return given


class LoggingConfig(Settings):
    every: Count | None = None
    """The number of steps between lines of metrics. The default is a hundredth of the horizon, and at most 10,000."""
    info_keys: tuple[str, ...] = ()
    """Info keys, such as `is_success`, whose value at each episode's last step is averaged and logged."""
    info_sums: tuple[str, ...] = ()
    """Info keys, such as the parts of a reward, whose values are summed over each episode. The mean sum is logged."""
    tensorboard: bool = True
    """Write the metrics as TensorBoard events too."""
    trackers: Annotated[tuple[Any, ...], BeforeValidator(_trackers)] = ()
    """Experiment trackers: `mlflow`, `wandb` or `{name: arguments}`. Each gets the config, the metrics and the final
    policy."""


def _algorithm(value: Any) -> Algorithm:
    if isinstance(value, Algorithm):
        return value
    given = dict(value) if isinstance(value, Mapping) else {"name": value}
    return find_algorithm(given.pop("name", "ppo")).model_validate(given)


def short_forms(key: str, value: Any) -> Any:
    """`env: X`, `algorithm: X` and `network: X` in their full form, so that they merge with other layers."""
    field = {"env": "id", "algorithm": "name", "network": "module", "teacher": "name"}.get(key)
    return value if field is None or value is None or isinstance(value, Mapping | Settings) else {field: value}


AlgorithmField = Annotated[Algorithm, PlainValidator(_algorithm)]
NetworkField = Annotated[NetworkConfig, BeforeValidator(lambda value: short_forms("network", value))]
PathField = Annotated[str | None, BeforeValidator(fixed_path)]
Patterns = Annotated[tuple[str, ...], BeforeValidator(lambda each: (each,) if isinstance(each, str) else each)]


class PolicyConfig(Settings):
    """The settings of one policy in a multi-agent env. Its `algorithm`, `network` and `connectors` override those at
    the top level of the config."""

    agents: Patterns = ()
    """The agents that this policy controls, as names or patterns such as `adversary_*`. By default a policy named `x`
    controls the agents `x` and `x_*`."""
    algorithm: AlgorithmField | None = None
    """This policy's algorithm, written like the top-level `algorithm`."""
    network: NetworkField | None = None
    """This policy's network, written like the top-level `network`."""
    connectors: tuple[Any, ...] = ()
    """This policy's connectors, written like the top-level `connectors`."""
    init_from: PathField = None
    """A run folder, policy file or checkpoint that this policy starts from, like the top-level `init_from`."""
    frozen: PathField = None
    """A run folder, policy file or checkpoint whose policy controls these agents and is not trained."""
    script: Any = None
    """A scripted policy for these agents: `random`, a policy, or a function of an observation (and its action mask)."""

    @property
    def learns(self) -> bool:
        return self.frozen is None and self.script is None


class SelfPlayConfig(Settings):
    share: Fraction = 0.5
    """The share of games played against a past version or one of the `scripts`. In the rest, the policy plays
    itself."""
    every: Count = 20_000
    """The number of steps between snapshots of the policy, which join the pool of past versions."""
    pool: Count = 10
    """How many of the latest snapshots the pool keeps, in addition to the first one."""
    swap_every: Count = 2_000
    """The number of steps between draws of a new opponent from the pool."""
    teams: Patterns = ()
    """A pattern of agent names for each team. By default every agent is a team of its own."""
    priority: Annotated[NonNegative, Field(le=10)] = 0.0
    """Above 0, strong opponents are favoured: a past version is drawn in proportion to its recent share of the points
    against the policy, raised to this power."""
    scripts: tuple[Any, ...] = ()
    """Scripted opponents, in addition to the pool: `random`, or functions of an observation."""
    script_share: Fraction = 0.25
    """Of the games that `share` selects, the share played against `scripts`, if there are any."""


class Config(Settings):
    """All the settings of a run."""

    env: Annotated[EnvConfig, BeforeValidator(lambda value: short_forms("env", value))]
    """The env to train on: an id, or a mapping with the id and further settings."""
    preset: str | None = None
    """The preset (tuned hyperparameters) to start from. The default is the env's own, if there is one. `none` uses
    none."""
    seed: Whole = 0
    """The random seed, from which every random stream of the run is derived."""
    framework: Literal["jax", "torch"] = "jax"
    """The deep-learning framework that the learner uses. A custom network decides it."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """The device that the learner trains on. `auto` uses a GPU if there is one."""
    learners: Count = 1
    """The number of data-parallel learners: devices or processes among which each minibatch is split."""
    algorithm: AlgorithmField = "ppo"  # type: ignore[assignment]
    """The algorithm: its name, or a mapping with `name` and its hyperparameters."""
    network: NetworkField = NetworkConfig()
    """The architecture of the actor and the critics."""
    connectors: tuple[Any, ...] = ()
    """Preprocessing and postprocessing steps, in order. Your list replaces that of the preset or the algorithm."""
    policies: dict[str, PolicyConfig] = Field(default_factory=dict)
    """The policies of a multi-agent env, by name. By default, agents with the same spaces share a policy."""
    policy_for: Any = None
    """In a multi-agent env, a function from an agent to its policy's name. It replaces the policies' `agents`."""
    self_play: Annotated[SelfPlayConfig | None, BeforeValidator(switch)] = None
    """In a multi-agent env, train one policy against itself and its past versions. Give `true`, or settings."""
    sampling: SamplingConfig = SamplingConfig()
    """How experience is collected: the workers, their envs and the rollout length."""
    environment_parameters: Any = None
    """Values, distributions or curricula for the env's parameters, by name, as for domain randomization."""
    teacher: Annotated[dict[str, Any] | None, BeforeValidator(teachers.in_full)] = None
    """An automatic curriculum that chooses the environment parameters: `name` and that teacher's settings. The name may
    be a `swath.Teacher` of your own."""
    stop: StopConfig = StopConfig()
    """When training ends."""
    horizon: Count | None = None
    """The number of steps over which schedules and progress run. By default it is `stop.steps` when the run starts, and
    it stays the same if the run is extended."""
    evaluation: EvaluationConfig = EvaluationConfig()
    """When and how the policy is evaluated."""
    checkpoint: CheckpointConfig = CheckpointConfig()
    """When checkpoints are saved, and how many are kept."""
    logging: LoggingConfig = LoggingConfig()
    """Which metrics are logged, how often and where."""
    hooks: tuple[Any, ...] = ()
    """Callbacks to run during training, each as `module:name` or `{module:Class: arguments}`."""
    dataset: PathField = None
    """For offline learning, the id or path of a local Minari dataset to learn from in place of sampling the env."""
    init_from: PathField = None
    """A run folder, policy file or checkpoint to warm-start from. The run inherits its network and connectors."""

    if TYPE_CHECKING:  # sections are given as dicts or in their short forms, whatever type they end as

        def __init__(self, *, env: Any, **keys: Any) -> None: ...

    @property
    def returns_judge_policy(self) -> bool:
        """Whether training returns measure the policy, and not a dataset, a teacher's choices or an opponent."""
        return not (self.dataset or self.teacher or self.self_play)
