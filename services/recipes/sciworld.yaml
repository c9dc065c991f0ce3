# A tiny model on SciWorld's shortest experiments, for a few minutes on a laptop. Needs Java.
extends: babyai
env:
  name: sciworld
  options: {topics: [find-non-living-thing, lifespan-longest-lived]}
  max_turns: 12
cold_start:
  episodes: 100
