"""The optimizer of the run's framework, which is imported only now."""

import numpy as np

from swath.frameworks import load_framework
from swath.learning.optimizer import Layout, Objective, Optimizer, Placement
from swath.nested import Weights


def make_optimizer(
    placement: Placement, objective: Objective, layout: Layout, weights: Weights, statistics: Weights
) -> Optimizer:
    load_framework(placement.framework)
    optimizer: Optimizer
    if placement.framework == "jax":
        from swath.learning.jax_optimizer import JaxOptimizer

        optimizer = JaxOptimizer(objective, layout, placement.device, placement.learners)
    elif placement.learners == 1:
        from swath.learning.torch_optimizer import TorchOptimizer

        optimizer = TorchOptimizer(objective, layout, placement.device)
    else:
        from swath.learning.torch_learners import Learners

        optimizer = Learners(objective, layout, placement.device, placement.learners, placement.cluster)
    zeros = np.zeros_like(vector := layout.pack(weights))
    vectors = {"weights": vector, "targets": vector[: layout.target_size], "mean": zeros, "variance": zeros}
    try:
        optimizer.set_state(vectors | {"steps": 0, "statistics": statistics, "rules": None})
    except BaseException:
        optimizer.close()
        raise
    return optimizer
