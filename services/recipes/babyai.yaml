# A tiny model on the paper's BabyAI levels, for a few minutes on a laptop. It tries the environment out.
# The recipes of the other environments extend this one.
run:
  steps: 10
model:
  tiny: {width: 64, layers: 3}
env:
  name: babyai
rollout:
  max_turn_tokens: 64
  max_context: 4096
generator:
  max_batch: 64
learner:
  learning_rate: 1.0e-4
  pack_tokens: 4096
algorithm:
  group_size: 4
  groups_per_step: 4
cold_start:
  steps: 400
  batch_size: 4
  learning_rate: 2.0e-3
eval:
  episodes: 40
