# Tuned settings by env id. benchmarks/learning.py measures what they reach.

CartPole-v1:
  algorithm: {learning_rate: 1.0e-3, gamma: 0.98, gae_lambda: 0.8, epochs: 20, minibatch_size: 256}
  connectors: []
  sampling: {envs_per_worker: 8, fragment_length: 32}
  stop: {steps: 100_000}
