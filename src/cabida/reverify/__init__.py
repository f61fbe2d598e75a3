"""Checking a contract against its sources."""
