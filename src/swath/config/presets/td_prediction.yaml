# The settings of Sutton and Barto, by env id. examples/textbook.py draws what they give.

swath/RandomWalk-v0:
  algorithm: {learning_rate: 0.1, gamma: 1, initial_value: 0.5}
  stop: {episodes: 100}
