# The defaults do as well as tuned settings, so a preset says only how long a run needs.

Pendulum-v1:
  stop: {steps: 20_000}
