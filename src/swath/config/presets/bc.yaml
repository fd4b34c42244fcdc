# Tuned settings by env id. docs/offline.md has what they reach.

CartPole-v1:
  stop: {steps: 100_000}
