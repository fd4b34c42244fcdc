env:
  id: stored.stored_envs:Frames
  kwargs: {}
  wrappers: []
  vector: false
  action_masks: true
preset: none
seed: 0
framework: torch
device: auto
learners: 1
algorithm:
  name: dqn
  explorer: greedy
  exploration:
    start: 1.0
    end: 0.02
    steps: null
    fraction: 0.3
    then: null
  worker_exploration: []
  optimizer: adam
  critic_learning_rate: null
  learning_rate:
    start: 0.001
    end: 0.0
    steps: null
    fraction: 1.0
    then: 0.0001
  batch_size: 4
  buffer_size: 100
  learning_starts: 16
  updates_per_step: 0.25
  gamma: 0.99
  n_step: 3
  prioritized: false
  priority_exponent: 0.6
  importance_exponent: 0.4
  sequence_length: 16
  burn_in: 4
  hindsight: null
  replay_on_device: false
  extra_losses: []
  cloning: null
  normalize_values: true
  double: true
  dueling: false
  quantiles: 2
  noisy: true
  target_every: 50
  tau: 1.0
  max_grad_norm: 10.0
network:
  hidden: []
  critic_hidden: null
  trunk: []
  activation: relu
  layer_norm: true
  residual: false
  memory: none
  memory_size: 64
  log_std: 0.0
  actor_only: []
  critic_only: []
  cnn:
    impala:
      filters: [2]
      size: 2
  encoder: null
  head: null
  module: null
connectors: [normalize]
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
hooks: []
dataset: null
init_from: null
