"""The gateway and its console."""
