env:
  id: Pendulum-v1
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
  name: pets
  optimizer: adam
  critic_learning_rate: null
  learning_rate: 0.003
  batch_size: 4
  buffer_size: 1000000
  learning_starts: 16
  updates_per_step: 1.0
  ensemble_size: 2
  model_hidden: [4]
  plan_length: 2
  candidates: 4
  rounds: 2
  gamma: 0.99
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
