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
  name: ppo
  optimizer: adam
  critic_learning_rate: null
  learning_rate:
    start: 0.001
    end: 0.0
    steps: null
    fraction: 1.0
    then: 0.0001
  gamma: 0.99
  gae_lambda: 0.95
  epochs: 1
  minibatch_size: 16
  clip_range: 0.2
  entropy_weight: 0.007
  value_weight: 0.5
  max_grad_norm: 1.0
  target_kl: null
  normalize_advantages: true
  normalize_rewards: null
  normalize_values: true
  seek_novelty: true
  sequence_length: 16
  extra_losses: []
network:
  hidden: [4]
  critic_hidden: null
  trunk: []
  activation: relu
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
environment_parameters:
  length:
    curriculum:
      - name: short
        value: 0.4
        completion_criteria:
          measure: progress
          threshold: 0.3
          min_lesson_length: 0
          signal_smoothing: true
          require_reset: false
      - name: long
        value: 0.6
        completion_criteria:
          measure: progress
          threshold: 0.7
          min_lesson_length: 0
          signal_smoothing: true
          require_reset: false
      - name: any
        value:
          sampler_type: uniform
          sampler_parameters:
            min_value: 0.3
            max_value: 0.8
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
