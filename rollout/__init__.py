"""How an episode is made. Start with `episode`, then `agent`."""
