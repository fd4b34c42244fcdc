"""Reinforcement learning built on episodes.

Names are imported when first used, so `import swath` loads no learning framework and costs next to nothing.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "algorithms.apex": ["ApeX"],
    "algorithms.bc": ["BC"],
    "algorithms.crossq": ["CrossQ"],
    "algorithms.distill": ["Distill"],
    "policies.advice": ["Advice"],
    "parameters.teaching": ["Teacher"],
    "algorithms.dqn": ["DQN"],
    "algorithms.dyna": ["DynaQ", "DynaQPlus", "PrioritizedSweeping"],
    "algorithms.impala": ["IMPALA"],
    "algorithms.iql": ["IQL"],
    "algorithms.pqn": ["PQN"],
    "learning.exploration": ["ExplorationSettings"],
    "algorithms.pets": ["PETS"],
    "policies.planner": ["Planner"],
    "algorithms.td3": ["TD3"],
    "learning.hindsight": ["Hindsight"],
    "algorithms.mbpo": ["MBPO"],
    "learning.off_policy": ["OffPolicy", "ReplayTrainer"],
    "learning.maximizing": ["Maximizing"],
    "learning.sharded": ["ShardedTrainer"],
    "learning.rules": ["WeightGroup"],
    "networks.critics": ["Critics"],
    "networks.noise": ["Noise"],
    "networks.parts": ["Distribution", "Encoder", "Head", "Memory"],
    "tabular.algorithm": ["TabularControl", "TabularPrediction", "TileSettings", "TraceSettings"],
    "tabular.values": ["TableStep", "TableValues"],
    "replay.mixture": ["MixedReplay"],
    "frameworks.maths": ["clip", "constant", "huber", "sigmoid", "softplus"],
    "algorithms.ppo": ["PPO"],
    "algorithms.prediction": ["MonteCarlo", "TDPrediction"],
    "learning.algorithm": ["Algorithm", "Setup", "Trainer"],
    "algorithms.sac": ["SAC"],
    "settings": [
        "Count",
        "FilePath",
        "Fraction",
        "NonNegative",
        "Number",
        "Positive",
        "Schedule",
        "Scheduled",
        "Whole",
    ],
    "algorithms.td": ["ExpectedSarsa", "QLearning", "Sarsa"],
    "checking.checks": ["check"],
    "checking.results": ["Check"],
    "connectors.protocol": ["connector"],
    "datasets.dataset": ["Dataset"],
    "datasets.writing": ["write_dataset"],
    "parameters.distributions": ["register_distribution"],
    "envs.functional.protocol": ["JaxEnv"],
    "envs.recipes": ["make_env"],
    "episodes.batch": ["EpisodeBatch", "EpisodeSummary"],
    "episodes.episode": ["Episode"],
    "episodes.multi_agent": ["MultiAgentEpisode"],
    "episodes.returns": ["discounted_returns", "explained_variance", "gae", "n_step", "novelty", "vtrace"],
    "episodes.rows": ["Chunks", "Recent"],
    "episodes.windows": ["Windows"],
    "errors": ["EnvError", "InputError", "LearningError", "SwathError", "WorkerError"],
    "frameworks": ["namespace", "stop_gradient"],
    "world_models.ensemble": ["Ensemble"],
    "learning.extra_losses": ["ExtraLoss", "extra_loss"],
    "learning.learner": ["Learner"],
    "world_models.protocol": ["Model"],
    "world_models.tabular": ["TabularModel"],
    "nested": ["Array", "batch", "map_leaves", "unbatch"],
    "policies.explorers": ["Choice"],
    "policies.export": ["export_onnx"],
    "networks.layers": ["MLP"],
    "policies.player": ["Player"],
    "networks.predictions": ["BoundModel", "Prediction"],
    "policies.protocol": ["Policy", "RandomPolicy", "View"],
    "policies.saving": ["load_policy", "save_policy"],
    "replay.buffer": ["ReplayBuffer"],
    "reports.comparison": ["Comparison", "compare"],
    "reports.runs": ["Report", "report"],
    "evaluation.estimates": ["Estimate"],
    "evaluation.matches": ["Match", "match"],
    "studies.tuning": ["Tuning", "tune"],
    "reports.heat_maps": ["save_heat_map"],
    "sampling.factory": ["WorkerFactory"],
    "sampling.sampler": ["Sampler"],
    "sampling.stages": ["hook"],
    "sampling.updates": ["EnvUpdate"],
    "sampling.worker": ["Worker"],
    "config.schema": ["Config"],
    "evaluation.scores": ["Evaluation", "evaluate"],
    "evaluation.grids": ["GridEvaluation", "evaluate_grid"],
    "training.hooks.stopping": [
        "Stop",
        "StopAfterEpisodes",
        "StopAfterSeconds",
        "StopAfterSteps",
        "StopAtReturn",
        "StopWithoutImprovement",
    ],
    "evaluation.recording": ["record_dataset"],
    "training.run": ["Run"],
    "training.starting": ["resume", "train"],
    "studies.sweeping": ["sweep"],
    "evaluation.videos": ["record_video"],
}
_HOMES = {name: f"swath.{module}" for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'swath' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
