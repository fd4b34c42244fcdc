env:
  id: CartPole-v1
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
  name: impala
  optimizer: adam
  critic_learning_rate: null
  learning_rate:
    start: 0.001
    end: 0.0
    steps: null
    fraction: 1.0
    then: 0.0001
  gamma: 0.99
  vtrace_lambda: 1.0
  vtrace_clip: 1.0
  minibatch_size: null
  entropy_weight: 0.01
  value_weight: 0.5
  max_grad_norm: 0.5
  normalize_rewards: null
  sequence_length: 16
  extra_losses: []
network:
  hidden: [4]
  critic_hidden: null
  trunk: []
  activation: tanh
  layer_norm: false
  residual: false
  memory: none
  memory_size: 2
  log_std: -0.5
  actor_only: []
  critic_only: []
  sees_parameters: false
  cnn: null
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
