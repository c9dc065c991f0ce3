# A tiny model on TextCraft, for a few minutes on a laptop.
extends: babyai
env:
  name: textcraft
