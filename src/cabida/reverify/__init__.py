"""Checks a contract's rules against its sources, and proposes changes for a person to apply."""
