"""Convert a LiteLLM proxy's configuration. No variable is read, and no secret is copied."""
