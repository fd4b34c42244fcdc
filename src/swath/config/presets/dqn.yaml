# Settings by env id, for envs where the defaults fall short. benchmarks/learning.py measures what they reach.
# Where the defaults do as well as tuned settings, a preset says only how long a run needs.

CartPole-v1:
  stop: {steps: 50_000}

Acrobot-v1:
  stop: {steps: 100_000}

MountainCar-v0:
  stop: {steps: 120_000}

swath/CartPoleHiddenVelocity-v1:
  algorithm:
    batch_size: 32
    buffer_size: 100_000
    updates_per_step: 0.0625
    n_step: 5
    sequence_length: 8
    target_every: 100
    exploration: {start: 1, end: 0.02, fraction: 0.1}
  network: {hidden: [64], memory: lstm}
  sampling: {envs_per_worker: 8, fragment_length: 16}
  stop: {steps: 300_000}

ALE/*:
  env: {vector: true, wrappers: [AtariPreprocessing]}
  algorithm:
    learning_rate: 1.0e-4
    batch_size: 32
    learning_starts: 80_000
    n_step: 1
    target_every: 250
    normalize_values: false
    explorer: epsilon_greedy
    exploration: {start: 1, end: 0.01, fraction: 0.1}
  connectors: [{history: {observations: 4}}, clip_rewards]
  network: {hidden: [], layer_norm: false}
  sampling: {envs_per_worker: 1, fragment_length: 32}
  evaluation: {episodes: 5, max_episode_length: 27_000}
  checkpoint: {every_seconds: 3600, keep: 1}
  stop: {steps: 10_000_000}
