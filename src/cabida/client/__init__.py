"""The Python library: the async client, the sync client, and the set-up that every surface shares."""
