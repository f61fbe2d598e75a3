"""Token counts, as each engine and provider makes them. No I/O."""
