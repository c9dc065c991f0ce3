# Agent-Omit's settings for Qwen3-4B on TextCraft, on four A100s with 80 GB each.
# The step counts are ours. The recipes for the other environments extend this one.
run:
  steps: 200
model:
  path: Qwen/Qwen3-4B
  dtype: bfloat16
env:
  name: textcraft
rollout:
  workers: 2
  max_context: 32768
generator:
  engine: vllm
  replicas: 2
  gpus: 1
  temperature: 1.0
learner:
  ranks: 2
  min_ranks: 2  # fewer would run out of memory
  gpus: 1
  learning_rate: 5.0e-7
  weight_decay: 0.01
  max_grad_norm: 1.0
  activation_checkpointing: true
algorithm:
  group_size: 8
  groups_per_step: 8
  mu: 0.2
  omission_reward: paper
  sampling: dual
  advantage: grpo
  clip: 0.2
  beta: 0.001
analysis:
  teacher: model
  tasks: 400
  samples: 8
  max_turn: 12
cold_start:
  data: synthesized
  steps: 150
  batch_size: 16
  learning_rate: 1.0e-5
eval:
  episodes: 120
  temperature: 0.3
