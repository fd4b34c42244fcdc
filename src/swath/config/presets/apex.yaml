# Settings by env id. Where the defaults do as well as tuned ones, a preset says only how long a run needs.

CartPole-v1:
  stop: {steps: 500_000}

ALE/*:
  env: {vector: true, wrappers: [AtariPreprocessing]}
  algorithm: {learning_rate: 1.0e-4, learning_starts: 50_000, normalize_values: false, explorer: epsilon_greedy}
  connectors: [history, clip_rewards]
  network: {hidden: [], layer_norm: false}
  evaluation: {episodes: 5, max_episode_length: 27_000}
  checkpoint: {every_seconds: 3600, keep: 1}
  stop: {steps: 10_000_000}
