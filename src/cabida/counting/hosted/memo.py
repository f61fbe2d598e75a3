"""A bounded memory of results, keyed by a hash so that it keeps no prompt text."""

from __future__ import annotations

from typing import Generic, TypeVar

Value = TypeVar("Value")


class Memo(Generic[Value]):
    """Two generations: when the young one fills, the old is dropped, and a hit there moves up.

    It takes no lock. Each step is one atomic operation, and a race can only forget an entry.
    """

    def __init__(self, capacity: int) -> None:
        self._generation_size = capacity // 2
        self._young: dict[bytes, Value] = {}
        self._old: dict[bytes, Value] = {}

    def __len__(self) -> int:
        return len(self._young) + len(self._old)

    def get(self, key: bytes) -> Value | None:
        value = self._young.get(key)
        if value is None and (value := self._old.get(key)) is not None:
            self.put(key, value)
        return value

    def put(self, key: bytes, value: Value) -> Value:
        if len(self._young) >= self._generation_size:
            self._old, self._young = self._young, {}
        self._young[key] = value
        return value
