# Tuned settings by env id. benchmarks/learning.py measures what they reach.

CartPole-v1:
  algorithm: {learning_rate: {start: 1.0e-3, end: 0}, buffer_size: 200_000, n_step: 5, target_every: 100}
  network: {hidden: [128, 128]}
  sampling: {workers: 4, envs_per_worker: 8, fragment_length: 32}
  stop: {steps: 500_000}
