"""Reinforcement learning built on episodes.

Names are imported when first used, so `import swath` loads no learning framework and costs next to nothing.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "algorithms.ppo": ["PPO"],
    "algorithms.protocol": ["Algorithm", "Setup"],
    "algorithms.settings": ["Schedule", "Scheduled"],
    "connectors.protocol": ["connector"],
    "envs.parameters.distributions": ["register_distribution"],
    "episodes.batch": ["EpisodeBatch", "EpisodeSummary"],
    "episodes.episode": ["Episode"],
    "episodes.returns": ["discounted_returns", "gae", "n_step", "vtrace"],
    "episodes.rows": ["Recent"],
    "episodes.windows": ["Windows"],
    "errors": ["EnvError", "InputError", "LearningError", "SwathError", "WorkerError"],
    "frameworks": ["namespace", "stop_gradient"],
    "learning.extra_losses": ["ExtraLoss", "extra_loss"],
    "nested": ["batch", "unbatch"],
    "policies.layers": ["MLP"],
    "policies.protocol": ["Policy", "RandomPolicy", "View"],
    "policies.saving": ["load_policy"],
    "sampling.factory": ["WorkerFactory"],
    "sampling.sampler": ["Sampler"],
    "sampling.stages": ["hook"],
    "sampling.updates": ["EnvUpdate"],
    "sampling.worker": ["Worker"],
    "training.config": ["Config"],
    "training.evaluation": ["Evaluation", "evaluate"],
    "training.hooks.stopping": [
        "Stop",
        "StopAfterEpisodes",
        "StopAfterSeconds",
        "StopAfterSteps",
        "StopAtReturn",
        "StopWithoutImprovement",
    ],
    "training.run": ["Run"],
    "training.starting": ["resume", "train"],
    "training.grids": ["GridEvaluation", "evaluate_grid"],
    "reports.heat_maps": ["save_heat_map"],
    "replay.buffer": ["ReplayBuffer"],
    "algorithms.dqn": ["DQN"],
    "algorithms.sac": ["SAC"],
    "algorithms.bc": ["BC"],
    "algorithms.mbpo": ["MBPO"],
    "datasets.dataset": ["Dataset"],
    "datasets.writing": ["write_dataset"],
    "training.recording": ["record_dataset"],
    "algorithms.impala": ["IMPALA"],
    "algorithms.apex": ["ApeX"],
    "policies.export": ["export_onnx"],
    "reports.comparison": ["compare"],
    "training.sweeping": ["sweep"],
    "training.videos": ["record_video"],
    "episodes.multi_agent": ["MultiAgentEpisode"],
    "algorithms.td": ["QLearning", "Sarsa", "ExpectedSarsa"],
    "algorithms.prediction": ["TDPrediction", "MonteCarlo"],
    "algorithms.dyna": ["DynaQ", "DynaQPlus", "PrioritizedSweeping"],
    "learning.tabular_model": ["TabularModel"],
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
