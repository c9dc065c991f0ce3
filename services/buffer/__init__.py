"""The buffer: a durable log of turns, and the groups that the learner takes from it."""
