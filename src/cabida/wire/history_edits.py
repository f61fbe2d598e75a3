"""Shorten or extend a history in the caller's own JSON. Whatever is not named stays as it is."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from cabida.core.change import Change
from cabida.core.conversation import (
    Json,
    Opaque,
    OutputFormat,
    Request,
    joined_text,
    leading_system,
)
from cabida.core.reply import Reply
from cabida.core.rewrite import Rewrite
from cabida.wire.body_edits import find_marker, join_content, prepend_text, rewrite_content, without
from cabida.wire.codec import Entries
from cabida.wire.codecs import CODECS, list_entries
from cabida.wire.derivation import derive
from cabida.wire.tools import ABOUT_TOOLS

_INSTRUCTED = Change("contract", "added the contract's instructions")
_FOLDED = Change("messages", "moved the system prompt into the first user message")
_AFTER = 0.25
"""Places an entry between two others."""


def shorten_history(
    request: Request,
    kept: Mapping[int, Rewrite | None],
    changes: Sequence[Change],
    notes: Mapping[int, str] = {},
    joins: bool = False,
    fields: Mapping[str, object] = {},
) -> Request:
    """Keep only these messages, by index. A top-level system prompt has no entry, and stays.

    `notes` stand in for runs of the others, by the index of each one's first. A note ends the
    result before it, or else is a user's message. `joins` makes one of the users' messages that a
    gap brings together, so that roles which alternated still do. `fields` are set in the body.
    """
    codec, given = CODECS[request.api], list_entries(request)
    messages = request.conversation.messages
    entries: Entries = {}
    edges: set[int] = set()
    for stays, run in groupby(range(len(messages)), kept.__contains__):
        start, *_ = indices = list(run)
        first, before = messages[start], messages[start - 1]
        edges.update(first.sources[:1])
        if not stays:
            left_out = [given[source] for index in indices for source in messages[index].sources]
            note = Rewrite(note=notes.get(start, ""), marker=find_marker(left_out))
            if start and before.role == "tool" and Opaque not in map(type, before.content):
                codec.rewrite_message(entries, before, note)
            elif note.note:
                content = rewrite_content(None, note, codec.text_block)
                entries[first.sources[0] + _AFTER] = {"role": "user", "content": content}
            continue
        for index in indices:
            for source in messages[index].sources:
                entries.setdefault(source, given[source])
            if (rewrite := kept[index]) and messages[index].sources:
                codec.rewrite_message(entries, messages[index], rewrite)
        if start and first.sources and before.sources == first.sources:
            # The results that shared its entry have gone with their calls.
            entry = entries.pop(at := first.sources[0])
            blocks = [block for block in entry["content"] if "tool_use_id" not in block]
            entries[at + 2 * _AFTER] = entry | {"content": blocks}
    written: list[Json] = []
    positions: list[list[int]] = []
    for place, entry in sorted(entries.items()):
        users = written and written[-1].get("role") == entry.get("role") == "user"
        if joins and users and int(place) in edges:
            content = join_content(written[-1]["content"], entry["content"], codec.text_block)
            written[-1] = written[-1] | {"content": content}
            positions[-1].append(int(place))
        else:
            written.append(entry)
            positions.append([int(place)])
    return derive(request, {**request.body, **fields, codec.list_key: written}, changes, positions)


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
        return without(body, ["tool_choice", "function_call"])
    return body


def append_turn(request: Request, answer: str, content: object) -> Json:
    """Make the next request: the answer, unless it is blank, and the user's next message."""
    codec = CODECS[request.api]
    said = [codec.assistant_entry(answer)] if answer.strip() else []
    entries = [*list_entries(request), *said, {"role": "user", "content": content}]
    return request.body | {codec.list_key: entries}


def append_calls(request: Request, turn: Reply, results: Sequence[str], change: Change) -> Request:
    """Append a turn of the model's, and a result of ours for each of its calls."""
    codec, given = CODECS[request.api], list_entries(request)
    written = codec.encode_reply(turn, 0, request.body)
    ids = [call.id for call in codec.parse_reply(written).calls]
    added = codec.result_entries(written, list(zip(ids, results, strict=True)))
    body = request.body | {codec.list_key: [*given, *added]}
    return derive(request, body, [change], [(index,) for index in range(len(given))])


def replace_history(request: Request, text: str, change: Change) -> Request:
    """Keep the system prompt, and put one user's message in place of the history and the tools."""
    codec, given, conversation = CODECS[request.api], list_entries(request), request.conversation
    kept = [at for m in conversation.messages[: leading_system(conversation)] for at in m.sources]
    entries = [*(given[at] for at in kept), {"role": "user", "content": text}]
    body = without(request.body, ABOUT_TOOLS) | {codec.list_key: entries}
    return derive(request, body, [change], [*((at,) for at in kept), range(len(kept), len(given))])
