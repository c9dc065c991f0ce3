"""How a model learns. Start with `learner`."""
