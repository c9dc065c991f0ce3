"""AgentDiet: shortening the history of an agent that is not told."""
