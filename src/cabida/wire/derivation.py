"""Make one request from another. This is the only way, so no change goes unreported."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from cabida.core.change import Change
from cabida.core.conversation import Api, Json, Message, Request, joined_text, leading_system
from cabida.core.origins import ADDED, origin_of
from cabida.wire.body_edits import Edit, Positions
from cabida.wire.codecs import parse_request


def apply_edit(request: Request, edit: Edit | None) -> Request:
    return derive(request, edit.body, [edit.change], edit.positions) if edit else request


def derive(
    request: Request, body: Json, changes: Sequence[Change], positions: Positions | None = None
) -> Request:
    """Read an edited body. `positions` gives the old entries behind each new one, if any moved."""
    edited = parse_request(request.api, body)
    before, after = request.conversation.messages, edited.conversation.messages
    if positions is None and [m.sources for m in before] == [m.sources for m in after]:
        return _link(edited, request, changes, request.origins)
    messages_in: defaultdict[int, list[int]] = defaultdict(list)
    for index, message in enumerate(before):
        for source in message.sources:
            messages_in[source].append(index)
    positions = positions or [(entry,) for entry in range(len(messages_in))]
    behind = [[index for entry in old for index in messages_in[entry]] for old in positions]
    return _link(edited, request, changes, tuple(_trace(request, after, behind)))


def derive_translated(
    request: Request, api: Api, body: Json, changes: Sequence[Change], behind: Positions
) -> Request:
    """Read a translated body. `behind` gives the messages that went into each of its entries."""
    translated = parse_request(api, body)
    origins = tuple(_trace(request, translated.conversation.messages, behind))
    return _link(translated, request, changes, origins)


def _link(
    new: Request, old: Request, changes: Sequence[Change], origins: tuple[int, ...]
) -> Request:
    merged = tuple(dict.fromkeys((*old.changes, *changes)))
    original = old.original or old
    return replace(new, original=original, origins=origins, changes=merged, aliases=old.aliases)


def _trace(old: Request, messages: Sequence[Message], behind: Positions) -> Iterator[int]:
    """Give each new message's origin. Where several were joined, it is that of the longest."""
    before = old.conversation.messages
    results_of: dict[int, Iterator[int]] = {}
    for message in messages:
        entries = [behind[source] for source in message.sources if source < len(behind)]
        indices = [index for entry in entries for index in entry]
        if not message.sources:
            indices = list(range(leading_system(old.conversation)))
        if len(indices) > 1 and message.role == "tool":
            # One entry may hold several results, which keep their order.
            results = (index for index in indices if before[index].role == "tool")
            indices = [next(results_of.setdefault(message.sources[0], results), indices[0])]
        elif len(indices) > 1:
            spoken = [index for index in indices if before[index].role != "tool"] or indices
            indices = [max(spoken, key=lambda index: len(joined_text(before[index].parts)))]
        yield origin_of(old, indices[0]) if indices else ADDED
