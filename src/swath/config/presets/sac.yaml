# Tuned settings by env id. benchmarks/learning.py measures what they reach.

Pendulum-v1:
  algorithm: {learning_rate: 1.0e-3, buffer_size: 100_000}
  network: {hidden: [64, 64]}
  stop: {steps: 20_000}
