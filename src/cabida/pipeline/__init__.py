"""The stages of a request. Each takes values and returns one, and none imports another."""
