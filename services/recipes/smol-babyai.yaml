# SmolLM2-135M-Instruct learns to omit on one BabyAI level, with full fine-tuning. Needs no GPU.
run:
  steps: 16
  checkpoint_every: 4
model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  dtype: float32  # bfloat16 is faster on a CPU with AVX-512 BF16 or AMX, and many times slower on others
env:
  name: babyai
  options: {levels: [UnlockPickup], train_tasks: 1000, test_tasks: 100}
  max_turns: 10
rollout:
  max_turn_tokens: 64
  max_context: 2048
generator:
  max_batch: 16  # an evaluation runs twice as many episodes at once, which the KV cache must hold
learner:
  learning_rate: 4.0e-5  # at 1e-4 the policy lost the turn format within five steps
  pack_tokens: 2048
algorithm:
  group_size: 8
  groups_per_step: 2
  max_staleness: 1
  beta: 0.0  # no reference model, which saves a forward pass
  mu: 0.5
  prices: {cached: 1, uncached: 1, generated: 1}  # at default prices, omitting short observations costs more
cold_start:
  episodes: 120
  steps: 60
  batch_size: 2
  learning_rate: 5.0e-4
eval:
  episodes: 100
