# Tuned settings by env id. benchmarks/learning.py measures what they reach.

CartPole-v1:
  algorithm:
    learning_rate: {start: 1.0e-3, end: 0}
    batch_size: 128
    buffer_size: 100_000
    updates_per_step: 0.5
    n_step: 5
    target_every: 128
    exploration: {start: 1, end: 0.04, fraction: 0.16}
  network: {hidden: [128, 128]}
  sampling: {fragment_length: 64}
  stop: {steps: 50_000}

Acrobot-v1:
  algorithm:
    learning_rate: {start: 1.0e-3, end: 0}
    batch_size: 128
    buffer_size: 100_000
    n_step: 3
    target_every: 250
    exploration: {start: 1, end: 0.05, fraction: 0.12}
  network: {hidden: [128, 128]}
  sampling: {envs_per_worker: 4, fragment_length: 16}
  stop: {steps: 100_000}

MountainCar-v0:
  algorithm:
    learning_rate: {start: 2.0e-3, end: 0}
    batch_size: 128
    buffer_size: 50_000
    updates_per_step: 0.5
    gamma: 0.98
    n_step: 3
    target_every: 250
    exploration: {start: 1, end: 0.07, fraction: 0.2}
  connectors: [normalize]
  network: {hidden: [128, 128]}
  sampling: {envs_per_worker: 4, fragment_length: 16}
  stop: {steps: 120_000}

swath/CartPoleHiddenVelocity-v1:
  algorithm:
    learning_rate: {start: 1.0e-3, end: 0}
    batch_size: 32
    buffer_size: 100_000
    updates_per_step: 0.0625
    n_step: 5
    sequence_length: 8
    target_every: 100
    exploration: {start: 1, end: 0.02, fraction: 0.1}
  connectors: [normalize]
  network: {hidden: [64], memory: lstm}
  sampling: {envs_per_worker: 8, fragment_length: 16}
  stop: {steps: 300_000}

ALE/*:
  env: {wrappers: [AtariPreprocessing]}
  algorithm:
    learning_rate: 1.0e-4
    batch_size: 32
    learning_starts: 80_000
    target_every: 250
    exploration: {start: 1, end: 0.01, fraction: 0.1}
  connectors: [{history: {observations: 4}}, clip_rewards]
  network: {hidden: []}
  evaluation: {episodes: 5, max_episode_length: 27_000}
  checkpoint: {every_seconds: 3600, keep: 1}
  stop: {steps: 10_000_000}
