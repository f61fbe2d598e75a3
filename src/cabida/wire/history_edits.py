"""Shorten or extend a history in the caller's own JSON. Whatever is not named stays as it is."""

import math
from collections.abc import Mapping, Sequence

from cabida.core.change import Change
from cabida.core.conversation import Json, OutputFormat, Request, joined_text
from cabida.core.rewrite import Rewrite
from cabida.wire.body_edits import find_marker, prepend_text, without
from cabida.wire.codec import Entries
from cabida.wire.codecs import CODECS, list_entries
from cabida.wire.derivation import derive

_INSTRUCTED = Change("contract", "added the contract's instructions")
_FOLDED = Change("messages", "moved the system prompt into the first user message")


def shorten_history(
    request: Request, kept: Mapping[int, Rewrite | None], change: Change
) -> Request:
    """Keep only these messages, by index. A top-level system prompt has no entry, and stays."""
    codec, given = CODECS[request.api], list_entries(request)
    entries: Entries = {}
    left_out: list[Json] = []
    for index, message in enumerate(request.conversation.messages):
        if index not in kept:
            left_out += [given[source] for source in message.sources]
            continue
        for source in message.sources:
            entries.setdefault(source, given[source])
        if (rewrite := kept[index]) and message.sources:
            codec.rewrite_message(entries, message, rewrite)
            if rewrite.preface:
                codec.add_preface(entries, message, rewrite.preface, find_marker(left_out))
                left_out = []
    order = sorted(entries)
    body = request.body | {codec.list_key: [entries[position] for position in order]}
    return derive(request, body, [change], [(math.ceil(position),) for position in order])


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
