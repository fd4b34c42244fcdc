# Settings by env id, for envs where the defaults fall short. benchmarks/learning.py measures what they reach.
# Where the defaults do as well as tuned settings, a preset says only how long a run needs.

CartPole-v1:
  stop: {steps: 100_000}

Pendulum-v1:
  stop: {steps: 200_000}

# Chosen for a good policy soon, which benchmarks/waiting.py measures.
HalfCheetah-v5:
  algorithm: {gamma: 0.98, gae_lambda: 0.9, entropy_weight: 0.003, learning_rate: {start: 7.0e-4, end: 0}}
  network: {log_std: -1}
  sampling: {fragment_length: 64}
  stop: {steps: 1_000_000}

# Add `network.memory: lstm` or `connectors: [normalize, history]`; without either, the task cannot be learnt.
swath/CartPoleHiddenVelocity-v1:
  algorithm: {gamma: 0.98}
  sampling: {envs_per_worker: 16, fragment_length: 128}
  stop: {steps: 200_000}

popgym-RepeatPreviousEasy-v0:
  algorithm: {learning_rate: {start: 3.0e-3, end: 0}, gamma: 0.5, gae_lambda: 0.5, epochs: 4}
  network: {memory: lstm}
  connectors: []
  sampling: {envs_per_worker: 16, fragment_length: 64}
  stop: {steps: 200_000}

# The published settings.
ALE/*:
  env: {vector: true, wrappers: [AtariPreprocessing]}
  algorithm:
    learning_rate: {start: 2.5e-4, end: 0}
    clip_range: {start: 0.1, end: 0}
    epochs: 4
    gamma: 0.99
    entropy_weight: 0.01
    max_grad_norm: 0.5
    normalize_rewards: false
    normalize_values: false
  network: {hidden: []}
  connectors: [history, clip_rewards]
  sampling: {envs_per_worker: 8, fragment_length: 128}
  evaluation: {max_episode_length: 27_000}
  stop: {steps: 10_000_000}

"*simple_spread*":
  algorithm:
    gamma: 0.9
    epochs: 4
    minibatch_size: 512
    entropy_weight: 0.01
    max_grad_norm: 0.5
    normalize_values: false
  network: {activation: relu}
  sampling: {envs_per_worker: 32, fragment_length: 50}
  stop: {steps: 500_000}

"*classic*tictactoe*":
  algorithm:
    learning_rate: {start: 2.0e-3, end: 0}
    gamma: 1.0
    epochs: 3
    minibatch_size: 512
    entropy_weight: 0.05
    max_grad_norm: 0.5
    normalize_rewards: false
    normalize_values: false
  network: {hidden: [128, 128], activation: relu}
  connectors: []
  self_play: {share: 0.7, pool: 2, every: 50_000}
  sampling: {envs_per_worker: 128, fragment_length: 16}
  stop: {steps: 1_000_000}

pgx/connect_four:
  algorithm:
    learning_rate: {start: 2.0e-3, end: 0}
    gamma: 0.97
    gae_lambda: 0.8
    epochs: 2
    minibatch_size: 512
    entropy_weight: 0.15
    max_grad_norm: 0.5
    normalize_rewards: false
    normalize_values: false
  network: {trunk: [256, 128], hidden: [], activation: relu}
  connectors: [flatten]
  self_play: {share: 0.3, pool: 10, every: 200_000, swap_every: 20_000}
  sampling: {envs_per_worker: 512, fragment_length: 32}
  stop: {steps: 15_000_000}
