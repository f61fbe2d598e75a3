"""Edits that make a request right for a deployment. Each engine lists those that it needs.

An edit depends only on the request and its target, so it is the same from turn to turn.
"""
