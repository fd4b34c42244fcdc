# The settings of Sutton and Barto, by env id. examples/textbook.py draws what they give.

CliffWalking-v1:
  algorithm: {learning_rate: 0.5, gamma: 1}
  stop: {episodes: 500}
  evaluation: {episodes: 1}
