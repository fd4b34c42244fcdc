# Tuned settings by env id. benchmarks/learning.py measures what they reach.

CartPole-v1:
  algorithm: {learning_rate: {start: 2.0e-3, end: 0}, entropy_weight: 0.001}
  sampling: {workers: 2, envs_per_worker: 16, fragment_length: 32}
  stop: {steps: 1_000_000}
