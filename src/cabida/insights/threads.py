"""Tell a conversation's main thread from the other calls that share its name.

A recognised agent says which is which. For any other caller it is judged from hashes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from cabida.store.records import Record

MAX_SUBAGENT_TURNS = 10
"""A subagent that runs this many turns while the main thread is idle becomes the main thread."""


@dataclass(eq=False)
class _Chain:
    """Requests that continue one another, without their retries."""

    records: list[Record] = field(default_factory=list)
    carries_on: bool = False


def is_main(record: Record) -> bool:
    return record.details.kind == "main"


def repeats(record: Record, earlier: Record) -> bool:
    return record.tip is not None and (record.tip, record.frame) == (earlier.tip, earlier.frame)


def label_kinds(records: Sequence[Record]) -> list[Record]:
    """The same records, oldest first, with a `kind` on the calls that came without one."""
    unlabelled = [
        record
        for record in records
        if is_main(record) and record.details.outline and record.tip and not record.details.agent
    ]
    chains = _build_chains(unlabelled)
    aside = set[str]()
    continued = {
        record.parent_id
        for record in unlabelled
        if not record.details.tools and _count_kept(record)
    }
    latest = None
    for position, record in enumerate(unlabelled):
        own = chains[record.id]
        head = chains[latest.id] if latest else None
        if latest and head and own is not head:
            if not _takes_over(record, own, latest, head):
                aside.add(record.id)
                continue
            if not _is_alike(record, latest) and (
                _count_kept(own.records[0]) or not head.carries_on
            ):
                aside.update(
                    earlier.id for earlier in unlabelled[:position] if chains[earlier.id] is head
                )
        elif (
            latest and latest.details.tools and not (record.details.tools or record.id in continued)
        ):
            # The history without its tools is how a title or a summary is asked for.
            aside.add(record.id)
            continue
        latest = record

    def relabel(record: Record) -> Record:
        is_subagent = chains[record.id].carries_on and not (
            latest and chains[record.id] is chains[latest.id]
        )
        details = replace(record.details, kind="subagent" if is_subagent else "side")
        return replace(record, details=details)

    return [relabel(record) if record.id in aside else record for record in records]


def _build_chains(records: Sequence[Record]) -> dict[str, _Chain]:
    chains: dict[str, _Chain] = {}
    sent: dict[object, _Chain] = {}
    opened: dict[object, _Chain] = {}
    for record in records:
        if chain := sent.get((record.tip, record.frame)):
            chains[record.id] = chain
            continue
        outline = record.details.outline
        assert outline
        same = (outline.opening, outline.system)
        framed = (outline.opening, record.frame)
        parent = chains.get(record.parent_id or "") if outline.kept else None
        chain = parent or opened.get(same)
        # Under another system prompt, only a longer history continues it.
        if longest := opened.get(framed):
            grown = record.details.messages > longest.records[-1].details.messages
            chain = chain or (longest if grown else None)
        chain = chain or _Chain()
        opened[same] = chains[record.id] = sent[record.tip, record.frame] = chain
        opened.setdefault(framed, chain)
        chain.records.append(record)
        chain.carries_on |= record.details.messages != chain.records[0].details.messages
    return chains


def _takes_over(record: Record, own: _Chain, latest: Record, head: _Chain) -> bool:
    """Say whether a record is the main thread after a compaction, and not a side call."""
    if own.carries_on and not head.carries_on:
        return True
    if head.records[-1].id > record.id:
        return False
    if _count_kept(own.records[0]) or len(own.records) >= MAX_SUBAGENT_TURNS:
        return True
    new = record.details.outline
    old = latest.details.outline
    if new and old and new.opening == old.opening and own.carries_on:
        return True
    if not _is_alike(record, latest):
        return not head.carries_on and (record.input_tokens or 0) >= (latest.input_tokens or 0)
    lone = not (record.components["history"] or record.components["tool_results"])
    bare = not (_get_system_hash(record) or record.details.tools)
    return own.carries_on or not (lone and bare and head.carries_on)


def _is_alike(record: Record, other: Record) -> bool:
    """Say whether two records have the same tools, and nearly the same system prompt."""
    if record.details.tools.keys() != other.details.tools.keys():
        return bool(record.details.tools and other.details.tools and _get_system_hash(record)) and (
            _get_system_hash(record) == _get_system_hash(other)
        )
    one = record.components["system"]
    another = other.components["system"]
    return (
        _get_system_hash(record) == _get_system_hash(other)
        or abs(one - another) < max(one, another) / 20
    )


def _get_system_hash(record: Record) -> int:
    return record.details.outline.system if record.details.outline else 0


def _count_kept(record: Record) -> int:
    return record.details.outline.kept if record.details.outline else 0
