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
    """A Gymnasium id, `module:Id-v0`, `module:callable`, or from Python a class or function that makes the env.
    An id may also start with `gymnax/`, `pgx/`, `playground/` or `envpool/`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed when the env is made."""
    wrappers: tuple[Any, ...] = ()
    """Innermost first: the name of one of Gymnasium's, `module:Class`, or `{name: arguments}`."""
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
    """The layers of the actor's own MLP."""
    critic_hidden: tuple[Count, ...] | None = None
    """The layers of each critic's own MLP. By default the same."""
    trunk: tuple[Count, ...] = ()
    """Layers after the encoder that actor and critics share."""
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"] = "tanh"
    layer_norm: bool = False
    """Layer normalization before each activation of the MLPs and CNNs."""
    residual: bool = False
    """A skip connection around each hidden layer that is as wide as the one before it."""
    memory: Annotated[Any, BeforeValidator(_memory)] = "none"
    """`none`, `lstm`, `gru`, or a `swath.Memory` of your own."""
    memory_size: Count = 64
    """The units of the memory."""
    log_std: Number = 0.0
    """The first log deviation of continuous actions, in units of half their range."""
    actor_only: tuple[str, ...] = ()
    """Keys of a Dict observation that only the actor sees. Critics then have an encoder of their own."""
    critic_only: tuple[str, ...] = ()
    """Keys of a Dict observation that only the critic sees. With `parameters` it gets the environment parameters."""
    sees_parameters: bool = False
    """Add the environment parameters to the observations, as for a teacher that `distill` is to learn from."""
    cnn: Annotated[Any, BeforeValidator(_cnn)] = None
    """For each image: `small`, `nature` or `impala`, or `{name: {filters: [16, 32], size: 256}}`. By default `nature`
    if both its sides have 36 pixels, and else `small`."""
    encoder: Any = None
    """A `swath.Encoder` of your own: its class, `module:Class` or `{module:Class: arguments}`."""
    head: Any = None
    """A `swath.Head` of your own, in place of the algorithm's."""
    module: Any = None
    """Your own network: a `torch.nn.Module`, a JAX `init`/`apply` pair, or `module:name` of what makes one."""


class RayConfig(Settings):
    address: str | None = None
    """Of a running cluster. By default `RAY_ADDRESS` is joined, or else a private cluster is started."""
    resources: dict[str, NonNegative] = Field(default_factory=dict)
    """What each worker needs, such as `{CPU: 1, GPU: 0.25}`. By default one CPU."""
    runtime_env: dict[str, Any] = Field(default_factory=dict)
    """Ray's own option of that name, for the workers."""


class SamplingConfig(Settings):
    backend: Literal["local", "process", "ray"] = "local"
    """Where workers run. It changes the speed and nothing else."""
    workers: Count = 1
    envs_per_worker: Count = 16
    fragment_length: Count = 128
    """Steps per env in each batch."""
    episodes: Count | None = None
    """Learn from this many complete episodes at a time, in place of fragments."""
    overlap: bool = False
    """Sample the next batch while learning from this one. Its weights are then one update old, and a resumed run
    is not exact. PPO's `kl` and `target_kl` then count that update too.
    It saves time only outside the local backend."""
    max_episode_length: Count | None = None
    """Truncate episodes after this many steps."""
    timeout: Positive = 60
    """The longest that one env call may take, in seconds, in training and evaluation outside the local backend."""
    max_restarts: Whole = 5
    """How many failed workers are replaced before the run stops."""
    max_lag: Whole | None = None
    """With asynchronous algorithms: drop a batch whose weights are more than this many updates old."""
    ray: RayConfig = RayConfig()
    device: Literal["cpu", "gpu"] = "cpu"
    """Where convolutional and user networks act, and where a `JaxEnv` runs."""
    compiled: bool = True
    """Take each fragment of a `JaxEnv` in one compiled call. Otherwise it is stepped from Python, more slowly."""
    keep_infos: bool = True
    """Keep infos in the batches that hooks see."""
    keep_frames: bool = False
    """Keep rendered frames in the batches that hooks see."""
    worker_class: Any = None
    """A subclass of `swath.Worker`, or `module:Class`."""


class StopConfig(Settings):
    """The run ends when any of these is met. With none, it ends after a million steps."""

    steps: Count | None = None
    episodes: Count | None = None
    seconds: Positive | None = None
    return_mean: Number | None = None
    """The mean return of the last 100 training episodes to reach."""
    patience: Count | None = None
    """Steps without a better mean return of the last 100 training episodes."""


class EvaluationConfig(Settings):
    episodes: Whole = 20
    """Greedy episodes per evaluation, on envs of its own. 0 turns evaluation off."""
    every: Count | None = None
    """In steps. There is always one at the end."""
    max_episode_length: Count = 10_000
    """For envs with no time limit of their own, where a greedy policy may go in circles.
    Left at its default, it rises to the length of the longest training episode."""


class CheckpointConfig(Settings):
    every: Count | None = None
    """In steps. There is always one when the run ends, whatever ends it."""
    every_seconds: Positive | None = 300
    """The longest time between checkpoints."""
    keep: Count = 3
    """How many of the latest to keep, beside the best."""


def _trackers(given: Any) -> Any:
    given = [given] if isinstance(given, str | Mapping) else given
    for each in given if isinstance(given, list | tuple) else ():
        name, known = next(iter(each), None) if isinstance(each, Mapping) else each, ("mlflow", "wandb")
        if name not in known:
            raise ValueError(f"unknown tracker {name}; {suggest(str(name), known)}")
    return given


class LoggingConfig(Settings):
    every: Count | None = None
    """Steps between lines of metrics. By default a hundredth of the horizon, and at most 10,000."""
    info_keys: tuple[str, ...] = ()
    """Values of each episode's last info to average, such as `is_success`."""
    info_sums: tuple[str, ...] = ()
    """Values of each step's info to sum over an episode, such as the parts of a reward. The sums are averaged."""
    tensorboard: bool = True
    trackers: Annotated[tuple[Any, ...], BeforeValidator(_trackers)] = ()
    """`mlflow` or `wandb`, or `{name: arguments}`. Each gets the config, the metrics and the final policy."""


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
    """One policy of a game. Its `algorithm`, `network` and `connectors` are laid over those of the config."""

    agents: Patterns = ()
    """Names or patterns, such as `adversary_*`. By default, the agents that the policy is named for."""
    algorithm: AlgorithmField | None = None
    """As in the config."""
    network: NetworkField | None = None
    """As in the config."""
    connectors: tuple[Any, ...] = ()
    """As in the config."""
    init_from: PathField = None
    """As in the config."""
    frozen: PathField = None
    """A run folder, policy file or checkpoint to play with, and not train."""
    script: Any = None
    """`random`, a policy, or a function of an observation (and its mask) to play with."""

    @property
    def learns(self) -> bool:
        return self.frozen is None and self.script is None


class SelfPlayConfig(Settings):
    share: Fraction = 0.5
    """Of games that are played against a past version. In the others the policy meets itself."""
    every: Count = 20_000
    """Steps between versions that join the pool."""
    pool: Count = 10
    """How many of the latest are kept, beside the first."""
    swap_every: Count = 2_000
    """Steps between draws of the opponent from the pool."""
    teams: Patterns = ()
    """A pattern of agents for each. By default every agent plays for itself."""
    priority: Annotated[NonNegative, Field(le=10)] = 0.0
    """A version is drawn in proportion to the share of points that it has lately won, to this power."""
    scripts: tuple[Any, ...] = ()
    """Further opponents: `random`, or functions of an observation."""
    script_share: Fraction = 0.25
    """With `scripts`: of the games that are not against itself, the share that they get."""


class Config(Settings):
    """All the settings of a run."""

    env: Annotated[EnvConfig, BeforeValidator(lambda value: short_forms("env", value))]
    """An id, or a mapping with more."""
    preset: str | None = None
    """Whose settings to start from: by default the env's own if there are any. `none` takes none."""
    seed: Whole = 0
    """Of every random stream."""
    framework: Literal["jax", "torch"] = "jax"
    """What the learner computes with. A network of your own decides it."""
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """Where to learn. `auto` takes a GPU if there is one."""
    learners: Count = 1
    """Devices or processes that share each minibatch."""
    algorithm: AlgorithmField = "ppo"  # type: ignore[assignment]
    """`name` and that algorithm's settings."""
    network: NetworkField = NetworkConfig()
    connectors: tuple[Any, ...] = ()
    """In order. A list replaces that of the preset or the algorithm."""
    policies: dict[str, PolicyConfig] = Field(default_factory=dict)
    """In a game: by name. Without any, agents with the same spaces share a policy."""
    policy_for: Any = None
    """In a game: a function from an agent to a policy's name, in place of the policies' `agents`."""
    self_play: Annotated[SelfPlayConfig | None, BeforeValidator(switch)] = None
    """In a game: `true`, or settings, to train one policy against itself and its past versions."""
    sampling: SamplingConfig = SamplingConfig()
    environment_parameters: Any = None
    """Values, distributions or lessons by name."""
    teacher: Annotated[dict[str, Any] | None, BeforeValidator(teachers.in_full)] = None
    """What chooses among those: `name` and that teacher's settings. The name may be a `swath.Teacher` of your own."""
    stop: StopConfig = StopConfig()
    horizon: Count | None = None
    """The steps that schedules and progress count against. It is `stop.steps` at the start, and then stays."""
    evaluation: EvaluationConfig = EvaluationConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    logging: LoggingConfig = LoggingConfig()
    hooks: tuple[Any, ...] = ()
    """`module:name` or `{module:Class: arguments}` of each."""
    dataset: PathField = None
    """The id or path of a local Minari dataset to learn from, in place of sampling."""
    init_from: PathField = None
    """A run folder, policy file or checkpoint to start from. Its network and connectors are inherited."""

    if TYPE_CHECKING:  # sections are given as dicts or in their short forms, whatever type they end as

        def __init__(self, *, env: Any, **keys: Any) -> None: ...

    @property
    def returns_judge_policy(self) -> bool:
        """Whether training returns measure the policy, and not a dataset, a teacher's choices or an opponent."""
        return not (self.dataset or self.teacher or self.self_play)
