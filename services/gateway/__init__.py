"""The OpenAI- and Anthropic-compatible gateway."""
