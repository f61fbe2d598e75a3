"""Deployments and their live state. Stages read a snapshot, and write only through `observe`."""
