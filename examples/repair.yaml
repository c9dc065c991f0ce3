# A tiny agent for examples/repair.py, by cold start alone. benchmarks/diet.py plays it with and without a reducer.
run: {steps: 0}
model:
  tiny: {width: 64, layers: 3}
env:
  name: examples.repair:Repair
context: {policy: keep}
rollout: {max_turn_tokens: 24, max_context: 2048}
generator: {max_batch: 96}
cold_start: {episodes: 4000, steps: 2000, batch_size: 4, learning_rate: 3.0e-3}
