"""Shorten or extend a history in the caller's own JSON. Whatever is not named stays as it is."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from cabida.core.change import Change
from cabida.core.conversation import Json, Message, Opaque, OutputFormat, Request, joined_text
from cabida.core.rewrite import Rewrite
from cabida.wire.body_edits import find_marker, join_content, prepend_text, rewrite_content, without
from cabida.wire.codec import Codec, Entries
from cabida.wire.codecs import CODECS, list_entries
from cabida.wire.derivation import derive

_INSTRUCTED = Change("contract", "added the contract's instructions")
_FOLDED = Change("messages", "moved the system prompt into the first user message")


def shorten_history(
    request: Request,
    kept: Mapping[int, Rewrite | None],
    change: Change,
    notes: Mapping[int, str] = {},
) -> Request:
    """Keep only these messages, by index. A top-level system prompt has no entry, and stays.

    `notes` stand in for runs of the others, by the index of each one's first. A note ends the
    user's message or the result before it, and users' messages that a gap brings together are
    joined. So roles that alternated still do.
    """
    codec, given = CODECS[request.api], list_entries(request)
    messages = request.conversation.messages
    entries: Entries = {}
    joined: dict[int, float] = {}
    last: Message | None = None
    open_at: float | None = None
    for stays, run in groupby(range(len(messages)), kept.__contains__):
        indices = list(run)
        first = messages[indices[0]]
        if not stays:
            left_out = [given[source] for index in indices for source in messages[index].sources]
            note = Rewrite(note=notes.get(indices[0], ""), marker=find_marker(left_out))
            open_at = _add_note(codec, entries, last, note, first.sources[0] - 0.5)
            continue
        for index in indices:
            last = messages[index]
            for source in last.sources:
                entries.setdefault(source, given[source])
            if (rewrite := kept[index]) and last.sources:
                codec.rewrite_message(entries, last, rewrite)
        if first.role == "user" and indices[0]:
            at = first.sources[0]
            if messages[indices[0] - 1].sources == first.sources:
                # The results that shared its entry have gone with their calls.
                blocks = [block for block in entries[at]["content"] if "tool_use_id" not in block]
                entries[at] = entries[at] | {"content": blocks}
            if open_at is not None and open_at != at:
                joined[at] = open_at
    positions = {at: [int(at)] if at == int(at) else [] for at in entries}
    for at, earlier in joined.items():
        content = join_content(
            entries.pop(earlier)["content"], entries[at]["content"], codec.text_block
        )
        entries[at] = entries[at] | {"content": content}
        positions[at] = positions[earlier] + positions[at]
    order = sorted(entries)
    body = request.body | {codec.list_key: [entries[at] for at in order]}
    return derive(request, body, [change], [positions[at] for at in order])


def _add_note(
    codec: Codec, entries: Entries, last: Message | None, note: Rewrite, between: float
) -> float | None:
    """Put a note after the last message that stays. Give the user's entry that is now last."""
    if last and last.role == "tool" and Opaque not in map(type, last.content):
        codec.rewrite_message(entries, last, note)
        return None
    if last and last.sources and entries[at := last.sources[0]].get("role") == "user":
        content = rewrite_content(entries[at]["content"], note, codec.text_block)
        entries[at] = entries[at] | {"content": content}
        return at
    if not note.note:
        return None
    entries[between] = {"role": "user", "content": rewrite_content(None, note, codec.text_block)}
    return between


def add_instructions(request: Request, text: str, output_format: OutputFormat | None) -> Request:
    body, positions = CODECS[request.api].instruct(request.body, text, output_format)
    return derive(request, body, [_INSTRUCTED], positions)


def fold_system_into_user(request: Request) -> Request:
    """Put all system text at the start of the first user message, for a model that has no other."""
    codec, given = CODECS[request.api], list_entries(request)
    systems = [m for m in request.conversation.messages if m.role in ("system", "developer")]
    text = joined_text(part for message in systems for part in message.parts)
    gone = [source for message in systems for source in message.sources]
    kept = [[index] for index in range(len(given)) if index not in gone]
    entries = [given[index] for (index,) in kept]
    first = next((at for at, entry in enumerate(entries) if entry.get("role") == "user"), None)
    if first is None or not text:
        return request
    content = prepend_text(entries[first]["content"], text, kind=codec.text_block)
    entries[first] = entries[first] | {"content": content}
    kept[first] += gone
    body = without(request.body, ["system", "instructions"]) | {codec.list_key: entries}
    return derive(request, body, [_FOLDED], kept)


def append_exchange(request: Request, answer: str, text: str, change: Change) -> Request:
    """Append an assistant turn, unless `answer` is blank, and then a user turn."""
    codec, given = CODECS[request.api], list_entries(request)
    added = [codec.assistant_entry(answer)] if answer.strip() else []
    added.append({"role": "user", "content": text})
    body = request.body | {codec.list_key: [*given, *added]}
    return derive(request, body, [change], [(index,) for index in range(len(given))])


def append_results(request: Request, reply: Json, results: Sequence[tuple[str, str]]) -> Json:
    """Make the next request: the answer as it came, and a text for each of its calls' ids."""
    codec, choice = CODECS[request.api], request.conversation.tool_choice
    entries = [*list_entries(request), *codec.result_entries(reply, results)]
    body = request.body | {codec.list_key: entries}
    if choice and choice.mode in ("required", "named"):
        # Forced again, the model could never give its answer.
        del body["tool_choice"]
    return body
