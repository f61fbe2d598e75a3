"""Find where a prompt stopped extending the one before it, and what the prompt cache lost."""

from msgspec import Struct

from cabida.insights.phrases import item_name, plural
from cabida.store.outline import MAX_PARTS, Outline
from cabida.store.records import Record
from cabida.wire.codecs import list_key

MIN_LOSS = 32
UNEXPLAINED_LOSS = 1024
"""Providers cache in blocks, and nothing shorter than this, so a smaller shortfall is no break."""


class CacheBreak(Struct, frozen=True):
    why: str
    tokens: int
    """Read afresh, where a cache could have held them."""
    nanos: int | None
    """What they cost above the cached rate, where the deployment has one."""
    reported: bool
    """`tokens` is from the upstream's own usage. Otherwise it is from our counts."""

    @property
    def loss(self) -> str:
        return f"{'' if self.reported else 'about '}{plural(self.tokens, 'token')}"


def find_break(before: Record, record: Record, *, stepped: bool, caches: bool) -> CacheBreak | None:
    """Find a cache break between two sent requests. `caches`: this upstream reports hits."""
    fresh = _count_fresh(before, record)
    reusable = min(before.input_tokens or 0, (record.input_tokens or 0) - fresh)
    why, intact = _find_change(before, record, stepped) or (None, reusable)
    if reported := bool(caches and record.reported_input and record.reported_cached is not None):
        reusable = min(before.reported_input or reusable, (record.reported_input or 0) - fresh)
        intact = record.reported_cached or 0
    lost = max(0, reusable - intact)
    least = MIN_LOSS if why else max(UNEXPLAINED_LOSS, reusable // 4)
    if why and record.details.messages < before.details.messages:
        # After a compaction the latest message is a summary, read in place of what was cached.
        lost = lost + fresh
        least = 1
    if lost < least:
        return None
    if why is None:
        minutes = (record.at - before.at) // 60_000
        pause = f", after a pause of {plural(minutes, 'minute')}" if minutes else ""
        why = f"the upstream no longer held the prompt{pause}"
    discount = record.details.cache_discount
    return CacheBreak(why, lost, round(lost * discount * 1000) if discount else None, reported)


def _count_fresh(before: Record, record: Record) -> int:
    """Count the tokens of the latest exchange, which no cache could have held."""
    old = before.details.outline
    new = record.details.outline
    if not (old and new) or old.keyed != new.keyed or record.details.fit:
        return 0
    known = {part.mark for part in old.parts}
    latest = record.details.messages - 2
    return sum(part.tokens for part in new.parts if part.index >= latest and part.mark not in known)


def _find_change(before: Record, record: Record, stepped: bool) -> tuple[str, int] | None:
    """Name the first thing that differs between two prompts, and count the tokens before it."""
    old = before.details.outline
    new = record.details.outline
    if old and new and old.keyed != new.keyed:
        old = new = None
    parts = record.components
    if before.deployment != record.deployment:
        return f"it moved from {before.deployment} to {record.deployment}", 0
    if list(before.details.tools) != list(record.details.tools):
        return "the tools on offer changed", 0
    if old and new and old.system != new.system:
        return "the system prompt changed", parts["tools"]
    if stepped:
        return "fit took a step", parts["tools"] + parts["system"]
    if not (old and new):
        return None
    if found := _find_divergence(before, old, record, new):
        fitted = record.details.fit is not None
        return found[0], parts["tools"] + (parts["system"] if fitted else found[1])
    if before.frame != record.frame:
        return "a tool's definition or the request's settings changed", 0
    return None


def _find_divergence(
    before: Record, old: Outline, record: Record, new: Outline
) -> tuple[str, int] | None:
    length = before.details.messages
    if new.kept >= length or before.tip == record.tip:
        return None
    if old.opening != new.opening:
        return "the history was replaced from its first message", record.components["system"]
    stride = max(old.stride, new.stride)
    theirs = stride // old.stride
    own = stride // new.stride
    ends = zip(old.checkpoints[theirs - 1 :: theirs], new.checkpoints[own - 1 :: own], strict=False)
    same = [one[2] == other[2] for one, other in ends]
    if all(same) and record.details.messages > length and not (new.kept and stride > 1):
        return None
    run = same.index(False) if False in same else len(same)
    starts = max(old.checkpoints[::theirs], new.checkpoints[::own], key=len)
    if not starts:
        return None
    start, intact, _ = starts[min(run, len(starts) - 1)]
    place = f"{'at' if stride == 1 else 'at or soon after'} {list_key(record.api)}[{start}]"
    smallest = min(part.tokens for part in new.parts) if len(new.parts) == MAX_PARTS else 0
    still = {part.mark for part in new.parts}
    gone = [
        part
        for part in old.parts
        if part.mark not in still and part.tokens > smallest and part.role != "system"
    ]
    if lost := max(gone, key=lambda part: part.tokens, default=None):
        return f"the history changed {place}, and lost {item_name(lost.item)}", intact
    return f"the history changed {place}", intact
