"""The scripted upstream, which the benchmarks use too."""

from tools.scripted import (
    DISCONNECT,
    Events,
    Scripted,
    Seen,
    chat_stream,
    chunk,
    completion,
    failure,
)

__all__ = [
    "DISCONNECT",
    "Events",
    "Scripted",
    "Seen",
    "chat_stream",
    "chunk",
    "completion",
    "failure",
]
