# Settings by env id, for envs where the defaults fall short. benchmarks/pixels.py measures what they reach.

# Chosen to learn soon on one core.
ALE/Pong-v5:
  env: {vector: true, wrappers: [AtariPreprocessing]}
  algorithm:
    learning_rate: {start: 5.0e-4, end: 0}
    epochs: 2
    minibatch_size: 64
    explorer: epsilon_greedy
    exploration: {start: 1, end: 0.01, fraction: 0.1}
    normalize_values: false
  network: {cnn: small, hidden: []}
  connectors: [history, clip_rewards]
  sampling: {envs_per_worker: 32, fragment_length: 32}
  evaluation: {max_episode_length: 27_000}
  stop: {steps: 1_500_000}

# The published settings, but for Adam in place of RAdam.
ALE/*:
  env: {vector: true, wrappers: [AtariPreprocessing]}
  algorithm:
    learning_rate: 2.5e-4
    epochs: 2
    explorer: epsilon_greedy
    exploration: {start: 1, end: 0.001, fraction: 0.1}
    normalize_values: false
  network: {hidden: []}
  connectors: [history, clip_rewards]
  sampling: {envs_per_worker: 128, fragment_length: 32}
  evaluation: {max_episode_length: 27_000}
  stop: {steps: 50_000_000}

# Likewise.
gymnax/*-MinAtar:
  algorithm:
    learning_rate: {start: 5.0e-4, end: 0}
    epochs: 2
    explorer: epsilon_greedy
    exploration: {start: 1, end: 0.05, fraction: 0.1}
    normalize_values: false
  network: {cnn: {small: {filters: [16]}}, hidden: []}
  connectors: []
  sampling: {envs_per_worker: 128, fragment_length: 32}
  stop: {steps: 10_000_000}
