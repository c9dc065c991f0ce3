# A tiny model on WebShop, for a few minutes on a laptop. Set env.options.products and env.options.goals.
extends: babyai
env:
  name: webshop
rollout:
  max_turn_tokens: 96
cold_start:
  episodes: 500
  steps: 200
