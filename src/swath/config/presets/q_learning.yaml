# Tuned settings by env id. benchmarks/learning.py measures what they reach.

Taxi-v4:
  algorithm: {learning_rate: 1, initial_value: 20}
  sampling: {envs_per_worker: 16, fragment_length: 32}
  stop: {steps: 100_000}

CliffWalking-v1:
  algorithm: {learning_rate: 0.5, gamma: 1}
  stop: {episodes: 500}
  evaluation: {episodes: 1}
