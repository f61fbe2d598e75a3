"""Tokenizers and vocabularies, from the hub, a folder or an engine."""
