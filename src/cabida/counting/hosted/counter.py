"""Adds up a request for a hosted model: its text, its media, and its family's framing."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache
from math import ceil
from typing import TypeVar, assert_never

from msgspec import Raw
from msgspec.json import Decoder, encode

from cabida.cache import Cache, fingerprint
from cabida.core.conversation import (
    LOADING_TOOLS,
    Attachment,
    Conversation,
    Image,
    Message,
    Opaque,
    Part,
    Reasoning,
    Request,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from cabida.core.count import COMPONENTS, Component, Count, Method, message_components
from cabida.core.errors import LimitExceeded
from cabida.counting.files import CONTENTS, UNREADABLE, Contents
from cabida.counting.hosted import settings
from cabida.counting.hosted.documents import count_contents
from cabida.counting.hosted.families import Family, FamilyName, choose_family, choose_stand_in
from cabida.counting.hosted.framing import ProtocolFraming
from cabida.counting.hosted.names import encoding_name
from cabida.counting.hosted.notation import RenderedText, compact
from cabida.counting.hosted.text import Size, TextMeasure, VocabularyMeasure, cache_sizes
from cabida.counting.images import image_size

ALLOWANCES = {"file": 4_000, "audio": 2_000}
BUILT_IN_TOOL = (700, 4_500)
_MAX_IMAGE_FRAMING = 8
_MAX_DECODED_CHARACTERS = 4_000_000
"""A longer text file is read in a child process, as a PDF is."""
_MAX_REWRITTEN_CHARACTERS = 500_000
_MAX_UNREAD_FILES = 1_000
_SEALED_CHARACTERS_PER_TOKEN = 3
_BLOB = re.compile(r'"((?:data:[\w/+.-]{1,80};base64,)?[A-Za-z0-9+/=_-]{512,}+)"')
_CACHED_DEFINITIONS = 4_096
_NO_VOCABULARY = "The {} vocabulary is not at hand, so this count is a conservative estimate."
_INSTALL = "Install it with: pip install 'cabida[offline]', or see `cabida doctor`."
_UNKNOWN_SETTING = 100
_INTRODUCTION = 64
"""Providers say what loaded tools and a summary are, in up to 50 tokens where recorded."""
_PRO_MODE = 2_000
"""OpenAI reported 1,549 tokens for a question of 18."""
_split_arguments = Decoder(dict[str, Raw]).decode
_UNREADABLE = "It is damaged, or of a kind that cabida cannot read, so the bound may be too low."
_Shown = TypeVar("_Shown")


def hosted_counter(
    model: str,
    tokenizer: VocabularyMeasure | None,
    *,
    get_framing: Callable[[Request], ProtocolFraming],
    vocabulary: tuple[str, bool] | None = None,
    image_tokens: int | None = None,
    family: FamilyName | None = None,
    adds_tool_paragraph: bool = True,
) -> HostedCounter:
    """Build a deployment's counter. `image_tokens` replaces the allowances for unknown sizes.

    `vocabulary` is the catalogue's entry for a model that is not OpenAI's. `family` is assumed for
    an unknown name. `adds_tool_paragraph` is false where OpenAI's reasoning models are
    served without the paragraph that introduces their tools.
    """
    name = vocabulary[0] if vocabulary else encoding_name(model)

    @cache
    def get_family(framing: ProtocolFraming) -> Family:
        if tokenizer and not vocabulary:
            return choose_stand_in(model, framing, adds_tool_paragraph)
        return choose_family(model, framing, vocabulary, family, adds_tool_paragraph)

    measure = cache_sizes(tokenizer or get_family(ProtocolFraming()).estimator)
    lacks = None if tokenizer else name
    warnings: tuple[str, ...] = ()
    if lacks:
        remedy = _INSTALL if lacks.endswith("_base") else "`cabida doctor` says why."
        warnings = (f"{_NO_VOCABULARY.format(lacks)} {remedy}",)
    method = tokenizer.method if tokenizer else "estimate"
    return HostedCounter(get_framing, get_family, measure, method, image_tokens, warnings, lacks)


@dataclass
class HostedCounter:
    get_framing: Callable[[Request], ProtocolFraming]
    get_family: Callable[[ProtocolFraming], Family]
    measure: TextMeasure
    method: Method
    allowance: int | None
    warnings: tuple[str, ...]
    lacks: str | None
    """The name of the model's vocabulary, if that could not be loaded."""
    definitions: Cache[int, Size] = field(default_factory=lambda: Cache(_CACHED_DEFINITIONS))

    @property
    def ctok_version(self) -> str | None:
        """ctok's name for the model's generation, where the model is Claude."""
        return self.get_family(ProtocolFraming()).ctok

    def count(self, request: Request, today: date, ceiling: int | None = None) -> Count:
        try:
            return _RequestTally(self, self.get_framing(request)).count(request)
        except RecursionError:
            raise LimitExceeded("A schema in the request is nested too deeply to count.") from None

    def count_by(self, request: Request, measure: TextMeasure, method: Method) -> Count:
        """Count with another measure of text, caching nothing in this counter."""
        definitions: Cache[int, Size] = Cache(_CACHED_DEFINITIONS)
        other = replace(self, measure=measure, method=method, definitions=definitions)
        return other.count(request, date.min)


class _RequestTally:
    """The running sums for one request."""

    _unread: tuple[str, ...] = ()
    _notes: tuple[str, ...] = ()

    def __init__(self, counter: HostedCounter, framing: ProtocolFraming) -> None:
        self._counter = counter
        self._framing = framing
        self._family = counter.get_family(framing)
        self._measure = counter.measure
        self._components: dict[Component, int] = dict.fromkeys(COMPONENTS, 0)
        self._slack = 0
        """How far the upper bound stands above the total."""
        self._guesses: dict[str, None] = {}
        self._call_names: dict[str, int] = {}

    def count(self, request: Request) -> Count:
        conversation = request.conversation
        messages = self._count_messages(conversation)
        tools = tuple(map(self._count_tool, conversation.tools))
        self._components["tools"] += sum(tools)
        self._add_hidden_prompts(conversation)
        family = self._family
        if family.always_thinks or not settings.INERT.issuperset(request.body):
            self._add_settings(request)
        total = sum(self._components.values())
        if family.headroom:
            self._slack += ceil(total * family.headroom)
        return Count(
            total=total,
            upper_bound=total + self._slack,
            exact=False,
            method="estimate" if self._guesses else self._counter.method,
            components=self._components,
            messages=messages,
            tools=tools,
            warnings=(*self._counter.warnings, *self._guesses, *self._notes),
            unread=self._unread,
        )

    def _add_settings(self, request: Request) -> None:
        family = self._family
        choice = request.conversation.tool_choice
        if family.always_thinks or settings.asks_for_thinking(request, self._framing):
            self._add_framing(family.thinking)
        match request.body:
            case {"thinking": {"type": "adaptive"}}:
                forced = choice is not None and choice.mode in ("required", "named")
                self._add_framing(
                    (0, family.adaptive_thinking[1]) if forced else family.adaptive_thinking
                )
        match request.body:
            case {"output_config": {"task_budget": dict()}}:
                self._add_framing(family.task_budget)
        if unknown := dict(settings.find_unknown(request.body)):
            tools = sum(name in unknown for name in settings.BRING_TOOLS)
            room = _UNKNOWN_SETTING * len(unknown) + BUILT_IN_TOOL[1] * tools
            room += _PRO_MODE * (unknown.get("reasoning.mode") == "pro")
            self._slack += room + self._measure(compact(unknown))[1]
            named = ", ".join(ascii(name[:40]) for name in list(unknown)[:3])
            self._notes = (f"The bound leaves room for settings of unknown cost: {named}.",)

    def _add_slack(self, size: Size, times: int = 1) -> int:
        self._slack += (size[1] - size[0]) * times
        return size[0] * times

    def _add_framing(self, size: Size, times: int = 1) -> None:
        self._components["template"] += self._add_slack(size, times)

    def _count_messages(self, conversation: Conversation) -> tuple[int, ...]:
        components = self._components
        names = message_components(conversation)
        latest_user = names.index("instruction") if "instruction" in names else 0
        costs = []
        slack = 0
        for index, message in enumerate(conversation.messages):
            parts = message.parts
            # Most of a long history is one text a message, so that case skips the dispatch.
            if len(parts) == 1 and type(part := parts[0]) is Text and message.name is None:
                tokens, upper = self._measure(part.text)
                slack += upper - tokens
                costs.append(tokens)
            else:
                images = components["images"]
                tokens = self._count_message(message, earlier=index < latest_user)
                costs.append(tokens + components["images"] - images)
            components[names[index]] += tokens
        self._slack += slack
        self._add_framing(self._family.request)
        self._add_framing(self._family.message, self._count_framed_messages(conversation))
        if self._family.answer[1]:
            answers = [
                message.parts
                for message in conversation.messages
                if message.role == "assistant" and message.parts
            ]
            self._add_framing(self._family.answer, sum(type(parts[0]) is Text for parts in answers))
        if self._family.opening_answer[1] and _opens_with_answer(conversation):
            self._add_framing(self._family.opening_answer)
        return tuple(costs)

    def _count_framed_messages(self, conversation: Conversation) -> int:
        messages = conversation.messages
        framed = len(messages)
        if self._family.items_are_messages:
            for message in messages:
                if len(message.sources) > 1:
                    thoughts = sum(type(part) is Reasoning for part in message.parts)
                    framed += max(0, len(message.sources) - thoughts - 1)
        if not self._family.system_is_a_turn and messages and messages[0].role == "system":
            framed -= 1
        return framed

    def _count_message(self, message: Message, *, earlier: bool) -> int:
        family = self._family
        if message.name and message.role != "tool":
            self._add_framing(self._measure(message.name))
            self._add_framing((1, 1))
        tokens = calls = texts = 0
        for part in message.parts:
            tokens += self._count_part(part, earlier)
            calls += type(part) is ToolCall
            texts += type(part) is Text and part.text != ""
        if calls > 1:
            self._add_framing(family.parallel_calls)
            self._add_framing(family.parallel_call, calls)
        if texts + bool(calls) > 1:
            # Blocks may be joined by a line break, and calls may open a message of their own.
            self._slack += texts + family.message[1] * bool(calls)
        return tokens

    def _count_part(self, part: Part, earlier: bool) -> int:
        """Count a part's text. Its framing and its media are added to their own components."""
        if isinstance(part, Text):
            return self._add_slack(self._measure(part.text))
        if isinstance(part, ToolCall):
            self._add_framing(self._family.call)
            if self._family.argument[1]:
                self._add_framing(self._family.argument, _count_arguments(part.arguments))
            name = self._call_names[part.id] = self._add_slack(self._measure(part.name))
            return name + self._count_payload(part.arguments)
        if isinstance(part, ToolResult):
            self._add_framing(self._family.result)
            if self._family.results_repeat_name:
                self._components["template"] += self._call_names.get(part.call_id, 0)
            if self._family.write_payload and [type(inner) for inner in part.parts] == [Text]:
                return self._count_payload(part.parts[0].text)  # type: ignore[union-attr]
            return sum([self._count_part(inner, earlier) for inner in part.parts])
        if isinstance(part, Reasoning):
            return self._count_reasoning(part, earlier)
        if isinstance(part, Image):
            self._components["images"] += self._count_image(part)
            return 0
        if isinstance(part, Attachment):
            return self._count_attachment(part)
        if isinstance(part, Opaque):
            return self._count_opaque(part)
        assert_never(part)

    def _count_opaque(self, block: Opaque) -> int:
        """Count an unknown block as its JSON, with images and encrypted blobs sized apart."""
        self._guesses["A block that only the provider understands is counted as its JSON."] = None
        tokens = 0
        if block.kind in LOADING_TOOLS:
            self._add_framing(self._family.tools)
        if block.kind in (*LOADING_TOOLS, "compaction"):
            self._slack += _INTRODUCTION
        for blob in _BLOB.findall(block.json):
            image = Image(blob if blob.startswith("data:") else f"data:;base64,{blob}")
            if image_size(image.url):
                self._components["images"] += self._count_image(image)
            else:
                tokens += self._add_slack(
                    (len(blob) // 6, len(blob) // _SEALED_CHARACTERS_PER_TOKEN)
                )
        return tokens + self._add_slack(self._measure(_BLOB.sub('""', block.json)))

    def _count_reasoning(self, part: Reasoning, earlier: bool) -> int:
        fate = self._family.earlier_reasoning if earlier else "kept"
        if fate == "dropped":
            return 0
        tokens, upper = self._measure(part.text)
        if part.signature:
            # The text may be a summary. The signature seals the whole, and grows with it.
            self._guesses["Signed or encrypted reasoning is estimated from its length."] = None
            upper = max(upper, len(part.signature) // _SEALED_CHARACTERS_PER_TOKEN)
        return self._add_slack((tokens if fate == "kept" else 0, upper + self._family.message[1]))

    def _count_image(self, image: Image) -> int:
        family = self._family
        size = image_size(image.url)
        tokens = family.images.tokens(size, image.detail)
        upper = (family.costliest_images or family.images).tokens(size, image.detail)
        if size is None:
            upper = self._apply_allowance("An image", upper)
            return self._add_slack((upper, upper))
        return self._add_slack((tokens, max(tokens, upper) + _MAX_IMAGE_FRAMING))

    def _count_attachment(self, attachment: Attachment) -> int:
        url = attachment.url
        contents = None
        if url.startswith("data:text/") and len(url) < _MAX_DECODED_CHARACTERS:
            with suppress(ValueError, IndexError):
                text = b64decode(url.split(";base64,", 1)[1]).decode()
                self._add_framing(self._family.call)
                return self._add_slack(self._measure(text))
        if url.startswith("data:") and (contents := CONTENTS.get(fingerprint(url))) is None:
            self._unread += (url,) * (len(self._unread) < _MAX_UNREAD_FILES)
        if contents and contents != UNREADABLE:
            self._add_framing(self._family.call)
            self._add_framing(self._measure(attachment.filename or ""))
            return self._count_contents(contents)
        what = "A file" if attachment.kind == "file" else "Audio"
        self._components["images"] += self._apply_allowance(what, ALLOWANCES[attachment.kind])
        if contents == UNREADABLE:
            self._guesses[_UNREADABLE] = None
        return 0

    def _count_contents(self, contents: Contents) -> int:
        media, text, guess = count_contents(contents, self._family)
        self._components["images"] += self._add_slack(media)
        if guess:
            self._guesses[guess] = None
        return self._add_slack(text)

    def _apply_allowance(self, what: str, default: int) -> int:
        tokens = default if self._counter.allowance is None else self._counter.allowance
        self._guesses[f"{what} of unknown size is counted as {tokens:,} tokens."] = None
        return tokens

    def _count_tool(self, tool: Tool) -> int:
        if tool.native is None:
            return self._count_definition(tool, self._family.write_tool) + self._add_slack(
                self._family.tool
            )
        tokens = self._add_slack(self._measure(compact(tool.native)))
        if "description" in tool.native or "custom" in tool.native:
            return tokens + self._add_slack(self._family.call)
        guess = f"A provider's built-in tool is counted as {BUILT_IN_TOOL[0]:,} tokens."
        self._guesses[guess] = None
        return tokens + self._add_slack(BUILT_IN_TOOL)

    def _count_payload(self, text: str) -> int:
        write = self._family.write_payload
        if write is None or len(text) > _MAX_REWRITTEN_CHARACTERS:
            return self._add_slack(self._measure(text))
        return self._count_rendered(~fingerprint(text), write, text)

    def _count_definition(self, definition: _Shown, write: Callable[[_Shown], RenderedText]) -> int:
        return self._count_rendered(fingerprint(encode(definition)), write, definition)

    def _count_rendered(
        self, key: int, write: Callable[[_Shown], RenderedText], shown: _Shown
    ) -> int:
        measure = self._measure
        if (size := self._counter.definitions.get(key)) is None:
            rendered = write(shown)
            parts = [measure(text) for text in (rendered.text, *rendered.strings)]
            tokens, upper = map(sum, zip(*parts, strict=True))
            upper = max(upper, measure(rendered.otherwise)[1]) + measure(rendered.maybe_shown)[1]
            size = self._counter.definitions.put(key, (tokens, upper))
        return self._add_slack(size)

    def _add_hidden_prompts(self, conversation: Conversation) -> None:
        family = self._family
        choice = conversation.tool_choice
        output = conversation.output_format
        hidden = 0
        if conversation.tools:
            forced = choice is not None and choice.mode in ("required", "named")
            hidden += self._add_slack((forced and family.forced_tools) or family.tools)
            if choice and choice.name and family.named_choice:
                hidden += self._add_slack(family.named_choice) + self._add_slack(
                    self._measure(choice.name)
                )
        if output and output.schema is not None:
            hidden += self._add_slack(family.schema) + self._count_definition(
                output, family.write_schema
            )
        if hidden and family.system_preamble:
            first = conversation.messages[0].role if conversation.messages else None
            if first not in ("system", "developer"):
                self._add_framing(family.message)
        self._components["tools"] += hidden


def _opens_with_answer(conversation: Conversation) -> bool:
    for message in conversation.messages:
        if message.role != "system":
            return message.role == "assistant"
    return False


def _count_arguments(arguments: str) -> int:
    try:
        return len(_split_arguments(arguments))
    except (ValueError, RecursionError):
        return 1
