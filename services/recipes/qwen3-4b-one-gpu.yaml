# qwen3-4b with LoRA on one GPU with 80 GB, which the learner and the generator share.
extends: qwen3-4b
model:
  lora: {rank: 32, alpha: 32}
rollout:
  workers: 1
generator:
  replicas: 1
  gpus: 0.5
learner:
  ranks: 1
  min_ranks: 1
  gpus: 0.5
  learning_rate: 5.0e-6  # both learning rates are ten times those of full fine-tuning
cold_start:
  learning_rate: 1.0e-4
