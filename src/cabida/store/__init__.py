"""The database and the state that processes share."""
