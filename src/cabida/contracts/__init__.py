"""Rules for a model's output, kept as data. No I/O."""
