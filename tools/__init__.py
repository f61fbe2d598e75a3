"""Repository tooling. None of it is in the wheel."""
