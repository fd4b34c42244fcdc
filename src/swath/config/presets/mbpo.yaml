# Tuned settings by env id. benchmarks/model_based.py measures what they reach.

Pendulum-v1:
  algorithm:
    learning_starts: 400
    imagined_buffer_size: 50_000
    rollout_length: 5
    model_hidden: [64, 64]
    model_batch_size: 64
    model_learning_rate: 3.0e-3
  network: {hidden: [64, 64]}
  stop: {steps: 4000}
