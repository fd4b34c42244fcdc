# Settings by env id.

swath/DynaMaze-v0:
  algorithm: {learning_rate: 1, gamma: 0.95, planning_steps: 5}
  stop: {episodes: 50}
  evaluation: {episodes: 1}
