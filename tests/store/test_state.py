"""What a gateway keeps in its own memory, with no Valkey."""

import time

from cabida.core.conversation import ToolCall
from cabida.store import state as state_module
from cabida.store.reply_memory import ReplyMemory
from cabida.store.state import MemoryState

DAY = 24 * 3600


async def test_busy_traffic_pushes_out_no_signature_or_cooldown():
    state = MemoryState()
    memory = ReplyMemory(state, "key")
    await memory.keep_signatures([ToolCall("call", "f", "{}", "signed")])
    await state.set("cooling:d", b"cool", 60)

    for number in range(40_000):
        await state.set(f"turn:{number}", b"x" * 100, DAY)
        await memory.keep_signatures([ToolCall(f"other-{number}", "f", "{}", "s" * 1000)])

    assert await memory.recall_signatures(["call"]) == {"call": "signed"}
    assert await state.get_many(["cooling:d", "turn:0"]) == [b"cool", None]


async def test_a_full_kind_loses_what_was_used_longest_ago(monkeypatch):
    monkeypatch.setattr(state_module, "MAX_BYTES", 2 * (state_module.ENTRY_BYTES + 1))
    state = MemoryState()
    for name in "ab":
        await state.set(f"turn:{name}", b"1", DAY)

    await state.get_many(["turn:a"])
    await state.set("turn:c", b"1", DAY)

    assert await state.get_many(["turn:a", "turn:b", "turn:c"]) == [b"1", None, b"1"]


async def test_a_value_lasts_as_long_as_it_was_set_for(monkeypatch):
    state, now = MemoryState(), time.monotonic()
    await state.set("signature:a", b"1", DAY)

    for later, expected in ((DAY - 60, b"1"), (DAY + 60, None)):
        with monkeypatch.context() as patch:
            patch.setattr(state_module.time, "monotonic", lambda later=later: now + later)
            assert await state.get_many(["signature:a"]) == [expected]
