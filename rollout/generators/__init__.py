"""Token-in, token-out generation: `generator` over the torch or the vLLM engine."""
