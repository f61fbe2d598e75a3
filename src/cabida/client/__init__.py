"""The Python library: its async and sync clients, and the set-up that every surface shares."""
