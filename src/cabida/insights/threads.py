"""Tell a conversation's main thread from the other calls that share its name.

A recognised agent says which is which. For any other caller it is judged from hashes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from cabida.store.records import Record

LONGEST_ERRAND = 10
"""After this many turns with no word from the main thread, another is taken to have replaced it."""


@dataclass(eq=False)
class _Strand:
    """Requests that continue one another, without their retries."""

    records: list[Record] = field(default_factory=list)
    carries_on: bool = False


def is_main(record: Record) -> bool:
    return record.details.kind == "main"


def repeats(record: Record, earlier: Record) -> bool:
    return record.tip is not None and (record.tip, record.frame) == (earlier.tip, earlier.frame)


def with_kinds(records: Sequence[Record]) -> list[Record]:
    """The same records, oldest first, with a `kind` on the calls that came without one."""
    doubtful = [
        record
        for record in records
        if is_main(record) and record.details.outline and record.tip and not record.details.agent
    ]
    strands, aside = _strands(doubtful), set[str]()
    continued = {
        record.parent_id for record in doubtful if not record.details.tools and _kept(record)
    }
    latest = None
    for position, record in enumerate(doubtful):
        own, head = strands[record.id], strands[latest.id] if latest else None
        if latest and head and own is not head:
            if not _takes_over(record, own, latest, head):
                aside.add(record.id)
                continue
            if not _alike(record, latest) and (_kept(own.records[0]) or not head.carries_on):
                aside.update(
                    earlier.id for earlier in doubtful[:position] if strands[earlier.id] is head
                )
        elif (
            latest and latest.details.tools and not (record.details.tools or record.id in continued)
        ):
            # The history without its tools is how a title or a summary is asked for.
            aside.add(record.id)
            continue
        latest = record

    def relabelled(record: Record) -> Record:
        errand = strands[record.id].carries_on and not (
            latest and strands[record.id] is strands[latest.id]
        )
        details = replace(record.details, kind="subagent" if errand else "side")
        return replace(record, details=details)

    return [relabelled(record) if record.id in aside else record for record in records]


def _strands(records: Sequence[Record]) -> dict[str, _Strand]:
    strands: dict[str, _Strand] = {}
    sent: dict[object, _Strand] = {}
    opened: dict[object, _Strand] = {}
    for record in records:
        if strand := sent.get((record.tip, record.frame)):
            strands[record.id] = strand
            continue
        outline = record.details.outline
        assert outline
        same, framed = (outline.opening, outline.system), (outline.opening, record.frame)
        parent = strands.get(record.parent_id or "") if outline.kept else None
        strand = parent or opened.get(same)
        # Under another system prompt, only a longer history continues it.
        if longest := opened.get(framed):
            grown = record.details.messages > longest.records[-1].details.messages
            strand = strand or (longest if grown else None)
        strand = strand or _Strand()
        opened[same] = strands[record.id] = sent[record.tip, record.frame] = strand
        opened.setdefault(framed, strand)
        strand.records.append(record)
        strand.carries_on |= record.details.messages != strand.records[0].details.messages
    return strands


def _takes_over(record: Record, own: _Strand, latest: Record, head: _Strand) -> bool:
    """Is this the conversation after a compaction, and not a call on the side?"""
    if own.carries_on and not head.carries_on:
        return True
    if head.records[-1].id > record.id:
        return False
    if _kept(own.records[0]) or len(own.records) >= LONGEST_ERRAND:
        return True
    new, old = record.details.outline, latest.details.outline
    if new and old and new.opening == old.opening and own.carries_on:
        return True
    if not _alike(record, latest):
        return not head.carries_on and (record.input_tokens or 0) >= (latest.input_tokens or 0)
    lone = not (record.components["history"] or record.components["tool_results"])
    bare = not (_system(record) or record.details.tools)
    return own.carries_on or not (lone and bare and head.carries_on)


def _alike(record: Record, other: Record) -> bool:
    """It has the same tools, and a system prompt that is the same or nearly the same size."""
    if record.details.tools.keys() != other.details.tools.keys():
        return bool(record.details.tools and other.details.tools and _system(record)) and (
            _system(record) == _system(other)
        )
    one, another = record.components["system"], other.components["system"]
    return _system(record) == _system(other) or abs(one - another) < max(one, another) / 20


def _system(record: Record) -> int:
    return record.details.outline.system if record.details.outline else 0


def _kept(record: Record) -> int:
    return record.details.outline.kept if record.details.outline else 0
