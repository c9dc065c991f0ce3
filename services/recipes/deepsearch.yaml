# A tiny model on DeepSearch, for a few minutes on a laptop. Set env.options.questions and env.options.corpus.
extends: babyai
env:
  name: deepsearch
rollout:
  max_turn_tokens: 96
cold_start:
  episodes: 500
  steps: 200
