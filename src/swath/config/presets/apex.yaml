# The defaults do as well as tuned settings, so a preset says only how long a run needs.

CartPole-v1:
  stop: {steps: 500_000}
