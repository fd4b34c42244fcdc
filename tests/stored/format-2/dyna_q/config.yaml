env:
  id: FrozenLake-v1
  kwargs: {}
  wrappers: []
  vector: false
  action_masks: true
preset: none
seed: 0
framework: jax
device: auto
learners: 1
algorithm:
  name: dyna_q
  optimizer: adam
  critic_learning_rate: null
  learning_rate: 0.1
  gamma: 0.99
  initial_value: 0.0
  explorer: epsilon_greedy
  exploration: 0.1
  worker_exploration: []
  planning_steps: 10
  outcomes: 1
network:
  hidden: [64, 64]
  critic_hidden: null
  trunk: []
  activation: tanh
  layer_norm: false
  residual: false
  memory: none
  memory_size: 64
  log_std: 0.0
  actor_only: []
  critic_only: []
  sees_parameters: false
  cnn: null
  encoder: null
  head: null
  module: null
connectors: []
policies: {}
policy_for: null
self_play: null
sampling:
  backend: local
  workers: 1
  envs_per_worker: 2
  fragment_length: 8
  episodes: null
  overlap: false
  max_episode_length: null
  timeout: 60.0
  max_restarts: 5
  max_lag: null
  ray:
    address: null
    resources: {}
    runtime_env: {}
  device: cpu
  compiled: true
  keep_infos: true
  keep_frames: false
  worker_class: null
environment_parameters: {}
teacher: null
stop:
  steps: 64
  episodes: null
  seconds: null
  return_mean: null
  patience: null
horizon: 128
evaluation:
  episodes: 0
  every: null
  max_episode_length: 10000
checkpoint:
  every: null
  every_seconds: 300.0
  keep: 3
logging:
  every: 32
  info_keys: []
  info_sums: []
  tensorboard: false
  trackers: []
hooks: []
dataset: null
init_from: null
