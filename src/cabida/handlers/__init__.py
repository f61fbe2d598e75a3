"""Requests in and replies out, for the gateway and the SDK transports alike."""
