# Trains a tiny model through the gateway. examples/agent.py plays the episodes and gives the rewards.
run: {steps: 20}
model:
  tiny: {width: 64, layers: 2}
env: {name: "examples.doors:Doors", external: true}
context: {policy: keep}
rollout: {max_turn_tokens: 16, max_context: 1024}
learner: {learning_rate: 5.0e-4, anneal: true}
algorithm: {groups_per_step: 4, mu: 0}
cold_start: {episodes: 1000, steps: 150, batch_size: 8, learning_rate: 3.0e-3}
eval: {episodes: 100, temperature: 1.0}
