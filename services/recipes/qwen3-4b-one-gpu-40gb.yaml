# The same on one A100 with 40 GB, with half the context length.
extends: qwen3-4b-one-gpu
rollout:
  max_context: 16384
generator:
  max_batch: 64
learner:
  activation_offload: true
