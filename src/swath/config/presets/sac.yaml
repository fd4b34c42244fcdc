# Settings by env id, for envs where the defaults fall short. benchmarks/learning.py measures what they reach.
# Where the defaults do as well as tuned settings, a preset says only how long a run needs.

Pendulum-v1:
  stop: {steps: 20_000}

HalfCheetah-v5:
  algorithm: {learning_rate: 1.0e-3, learning_starts: 5120, exploration: 0, policy_delay: 2, n_step: 1, gamma: 0.98}
  network: {hidden: [256, 256], layer_norm: false}
  sampling: {envs_per_worker: 4, fragment_length: 8}
  stop: {steps: 100_000}

# With sums of several rewards, the hopper learns to stand still.
Hopper-v5:
  algorithm:
    learning_rate: 1.0e-3
    learning_starts: 5120
    exploration: 0
    updates_per_step: 4
    policy_delay: 4
    n_step: 1
    target_entropy: -1
  sampling: {envs_per_worker: 4, fragment_length: 8}
  stop: {steps: 100_000}

Walker2d-v5:
  algorithm:
    learning_rate: 1.0e-3
    learning_starts: 5120
    exploration: 0
    updates_per_step: 2
    policy_delay: 4
    n_step: 5
    tau: 0.05
  sampling: {envs_per_worker: 4, fragment_length: 8}
  stop: {steps: 100_000}
