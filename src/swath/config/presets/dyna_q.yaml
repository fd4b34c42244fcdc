# The settings of Sutton and Barto, by env id. examples/textbook.py draws what they give.

swath/DynaMaze-v0:
  algorithm: {gamma: 0.95, planning_steps: 50}
  stop: {episodes: 50}
  evaluation: {episodes: 1}

# An evaluation makes new envs, whose walls have not moved yet.
swath/BlockingMaze-v0:
  algorithm: {learning_rate: 1, gamma: 0.95, planning_steps: 10}
  stop: {steps: 3000}
  evaluation: {episodes: 0}

swath/ShortcutMaze-v0:
  algorithm: {learning_rate: 1, gamma: 0.95, planning_steps: 50}
  stop: {steps: 6000}
  evaluation: {episodes: 0}
