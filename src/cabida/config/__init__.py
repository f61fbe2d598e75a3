"""Configuration, presets, the catalogue and contract files."""
