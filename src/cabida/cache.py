"""The bounded cache for values that are not one function's results, which use `functools`.

A long history takes two look-ups a message on every turn. cachetools, with the lock that it needs
between threads, takes ten times as long over each.
"""

from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


def fingerprint(text: str | bytes) -> int:
    """A key that keeps no prompt text: 64 bits of SipHash, whose key is random in each process.

    Python hashes a string's bytes in memory, so "ab" and "扡" differ only by the length added.
    """
    return hash(text) + len(text)


class Cache(Generic[Key, Value]):
    """Two generations: when the young one fills, the old is dropped, and a hit there moves up.

    It takes no lock. Each step is one atomic operation, and a race can only forget an entry.
    """

    def __init__(self, capacity: int) -> None:
        self._half = max(1, capacity // 2)
        self.young: dict[Key, Value] = {}
        """The latest entries. A hot loop may look here first, and spare itself a call."""
        self._old: dict[Key, Value] = {}

    def __len__(self) -> int:
        return len(self.young) + len(self._old)

    def get(self, key: Key) -> Value | None:
        value = self.young.get(key)
        if value is None and (value := self._old.get(key)) is not None:
            self.put(key, value)
        return value

    def put(self, key: Key, value: Value) -> Value:
        if len(self.young) >= self._half:
            self._old = self.young
            self.young = {}
        self.young[key] = value
        return value

    def values(self) -> list[Value]:
        """Oldest first."""
        return list((self._old | self.young).values())
