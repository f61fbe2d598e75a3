"""Write a request's tools, calls and results into plain messages, and share out their count."""

from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.change import Change
from cabida.core.conversation import (
    Attachment,
    Image,
    Json,
    Request,
    ToolCall,
    ToolChoice,
    ToolResult,
    joined_text,
)
from cabida.core.count import Count, divide_tokens, message_components
from cabida.core.origins import original_sizes
from cabida.core.reply import byte_length
from cabida.toolcalls import prompt
from cabida.toolcalls.signatures import write_signature
from cabida.wire.body_edits import content_blocks, without
from cabida.wire.codecs import parse_request
from cabida.wire.tools import ABOUT_TOOLS
from cabida.wire.translation import move_system_first, translate

_PROMPTED = Change("tools", "wrote the tools, their calls and their results into the prompt")


class _Piece(Struct, frozen=True):
    """A stretch of a plain message."""

    role: str
    text: str
    owner: int
    """What it is counted under: a message's index or, after those, a tool's."""
    blocks: list[Json] = []
    """What is not text."""
    fields: Json = {}


class PromptedTools:
    """A request in two forms: `source` has its tools, and `plain` is what the model reads."""

    def __init__(self, request: Request) -> None:
        self.source = move_system_first(translate(request, "chat"))
        asked = self.source.conversation
        self._choice = asked.tool_choice or ToolChoice()
        self.offers_tools = bool(asked.tools) and self._choice.mode != "none"
        self._turns = [list(run) for _, run in groupby(self._list_pieces(), lambda p: p.role)]
        body = without(self.source.body, ABOUT_TOOLS) | {"messages": list(map(_join, self._turns))}
        self.plain = parse_request("chat", body)

    def describe(self, sent: Request) -> Request:
        """Read `sent`, which was made from `plain`, as having the tools that its text describes."""
        source, changes = self.source, (*self.source.changes, _PROMPTED, *sent.changes)
        said = replace(
            sent.conversation,
            messages=source.conversation.messages,
            tools=source.conversation.tools,
            tool_choice=source.conversation.tool_choice,
        )
        return replace(
            sent,
            conversation=said,
            original=source.original or source,
            origins=source.origins,
            changes=tuple(dict.fromkeys(changes)),
        )

    def attribute(self, sent: Request, count: Count) -> Count:
        """Share out the count of `sent` among the messages, results and tools of `source`."""
        asked, turns = self.source.conversation, self._turns
        sizes = list(original_sizes(sent, count.messages)) or [0] * len(turns)
        if len(turns) > 1 and not all(sizes[:2]):
            # The system prompt was moved into the first turn.
            turns, sizes = [turns[0] + turns[1], *turns[2:]], [sum(sizes[:2]), *sizes[2:]]
        media = [sum(isinstance(p, Image | Attachment) for p in m.content) for m in asked.messages]
        media_tokens = divide_tokens(media + [0] * len(asked.tools), count.components["images"])
        shares = [0] * len(media_tokens)
        for pieces, size in zip(turns, sizes, strict=True):
            text_tokens = size - sum(media_tokens[piece.owner] for piece in pieces if piece.blocks)
            divided = divide_tokens([byte_length(p.text) for p in pieces], max(0, text_tokens))
            for piece, tokens in zip(pieces, divided, strict=True):
                shares[piece.owner] += tokens
        text_total = count.total - count.components["images"]
        if sum(shares) > text_total:
            shares = list(divide_tokens(shares, text_total))
        components = dict.fromkeys(count.components, 0)
        for name, tokens in zip(message_components(asked), shares, strict=False):
            components[name] += tokens
        components["tools"] = sum(tools := shares[len(media) :])
        components["images"] = count.components["images"]
        components["template"] = text_total - sum(shares)
        messages = map(sum, zip(shares[: len(media)], media_tokens, strict=False))
        return replace(count, components=components, messages=tuple(messages), tools=tuple(tools))

    def _list_pieces(self) -> Iterator[_Piece]:
        asked = self.source.conversation
        pieces = list(self._write_messages())
        lead = int(pieces[0].role == "system")
        yield from pieces[:lead]
        if self.offers_tools:
            texts = list(map(write_signature, asked.tools))
            texts[0] = f"{prompt.OPENING}\n\n{texts[0]}"
            texts[-1] += f"\n\n{prompt.CLOSING}"
            yield from (_Piece("system", t, at) for at, t in enumerate(texts, len(asked.messages)))
        yield from pieces[lead:]
        if pieces[-1].role == "user" and (demand := prompt.write_choice(self._choice)):
            yield _Piece("user", demand, pieces[-1].owner)

    def _write_messages(self) -> Iterator[_Piece]:
        calls: list[ToolCall] = []
        results: list[tuple[int, _Piece]] = []
        entries = self.source.body["messages"]
        for index, message in enumerate(self.source.conversation.messages):
            text, entry = joined_text(message.content), entries[index]
            blocks = [b for b in content_blocks(entry) if b.get("type") not in ("text", "refusal")]
            if message.parts and isinstance(result := message.parts[0], ToolResult):
                at = next((at for at, c in enumerate(calls) if c.id == result.call_id), len(calls))
                text = prompt.write_result(calls[at].name if calls[at:] else message.name, text)
                results.append((at, _Piece("user", text, index, blocks)))
                continue
            yield from self._close_results(results)
            results = []
            if made := [part for part in message.parts if isinstance(part, ToolCall)]:
                calls, text = made, f"{text}\n\n{prompt.write_calls(made)}".lstrip()
            role = message.role.replace("developer", "system")
            yield _Piece(role, text, index, blocks, without(entry, ["tool_calls"]))
        yield from self._close_results(results)

    def _close_results(self, results: list[tuple[int, _Piece]]) -> Iterator[_Piece]:
        # With no ids in the text, only their order ties results to their calls.
        yield from (piece for _, piece in sorted(results, key=lambda result: result[0]))
        if results and self.offers_tools:
            yield _Piece("user", prompt.AFTER_RESULTS, results[-1][1].owner)


def _join(pieces: list[_Piece]) -> Json:
    """Make one message of a run of one role, since many templates want roles to alternate."""
    content: str | list[Json] = "\n\n".join(piece.text for piece in pieces if piece.text)
    if any(piece.blocks for piece in pieces):
        texts = ([{"type": "text", "text": p.text}] * bool(p.text) + p.blocks for p in pieces)
        content = [block for blocks in texts for block in blocks]
    return pieces[0].fields | {"role": pieces[0].role, "content": content}
