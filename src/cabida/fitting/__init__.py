"""Make an oversized conversation fit. No I/O."""
