# The same for Qwen3-8B, on eight A100s with 80 GB each.
extends: qwen3-4b
model:
  path: Qwen/Qwen3-8B
generator:
  replicas: 4
learner:
  ranks: 4
  min_ranks: 4
