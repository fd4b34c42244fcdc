# Tuned settings by env id. benchmarks/learning.py measures what they reach.

MountainCar-v0:
  algorithm:
    learning_rate: {start: 0.4, end: 0.02}
    gamma: 1
    trace_lambda: 0.9
    traces: replacing
    exploration: 0  # every reward is negative, so values of 0 draw it to what it has not tried
  sampling: {envs_per_worker: 16, fragment_length: 32}
  stop: {steps: 150_000}

CliffWalking-v1:
  algorithm: {learning_rate: 0.5, gamma: 1}
  stop: {episodes: 500}
  evaluation: {episodes: 1}
