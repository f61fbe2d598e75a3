"""Turn a rendered prompt into a count by component."""

import json
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate

from msgspec.structs import replace

from cabida.core.conversation import Conversation, Tool, joined_text
from cabida.core.count import (
    COMPONENTS,
    Count,
    Method,
    apportion,
    divide_tokens,
    message_components,
)
from cabida.counting.templated.engine import Caveat
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.locate import TextLocations

_MEDIA_FRAMING = 16
_UNKNOWN_BYTES = "The text holds control characters that the model's vocabulary lacks."
_ODD_TEXT = (
    "The engine may split some of the text differently: it has rare characters, "
    "or a very long stretch with no break."
)
_STOPPED = "The request has at least {:,} tokens, and the rest of it was not counted."
_MAX_CHARACTER_BYTES = 4
"""The bytes of a character, and so its tokens, at most."""
_DROPPED_TOOLS = (
    "The chat template leaves out the tools, so the model will not see them. "
    "Use a template that supports tools."
)


def count_prompt(
    conversation: Conversation, prompt: str, files: ModelFiles, *, image_tokens: int
) -> Count:
    """Count a prompt that the engine rendered, with the model's tokenizer."""
    located = TextLocations(conversation, prompt)
    tokens, margin, sizes = files.tokenizer.count_around(prompt, located.texts)
    added, caveats = count_llama_additions(prompt, files)
    tokens += added
    caveats = list_tokenizer_caveats(files, tokens, margin, conversation) + caveats
    tools = _size_mentioned_tools(located, files.tokenizer.count)
    return assemble(located, tokens, sizes, tools, "engine", image_tokens, caveats)


def count_pieces(
    conversation: Conversation, prompt: str, piece_lengths: Sequence[int], *, image_tokens: int
) -> Count:
    """Count a prompt that the engine rendered and tokenized, from each token's length in bytes."""
    located = TextLocations(conversation, prompt)
    ends = list(accumulate(piece_lengths))
    length = len(prompt.encode())

    def estimate(text: str) -> int:
        return round(len(text.encode()) * len(ends) / max(1, length))

    sizes = []
    position = 0
    # Whatever the pieces hold beyond the prompt, such as BOS, comes first.
    byte = max(0, sum(piece_lengths) - length)
    for offset, text in located.texts:
        if offset < 0:
            sizes.append(estimate(text))
            continue
        start = byte + len(prompt[position:offset].encode())
        byte = start + len(text.encode())
        position = offset + len(text)
        sizes.append(bisect_right(ends, byte) - bisect_right(ends, start))
    tools = _size_mentioned_tools(located, estimate)
    return assemble(located, len(ends), sizes, tools, "engine", image_tokens, caveats=[])


def count_llama_additions(prompt: str, files: ModelFiles) -> tuple[int, list[Caveat]]:
    """Count the BOS and EOS that llama.cpp adds where the prompt lacks them."""
    special = {} if files.repeats_bos else files.special_tokens
    bos = files.adds_bos and not prompt.startswith(special.get("bos_token") or ())
    eos = files.adds_eos and not prompt.endswith(special.get("eos_token") or ())
    # It drops an unknown byte after merging, where tokenizers drops it before.
    unknown = sum(prompt.count(code) for code in files.tokenizer.skipped if code in prompt)
    return bos + eos, [(_UNKNOWN_BYTES, 4 * unknown)] if unknown else []


def list_tokenizer_caveats(
    files: ModelFiles, tokens: int, margin: int, conversation: Conversation
) -> list[Caveat]:
    """Say why the engine's tokenizer may differ, and by how many tokens at most."""
    if files.caveat:
        return [(files.caveat, margin + tokens // 10 + 4 * len(conversation.messages) + 8)]
    return [(_ODD_TEXT, margin)] if margin else []


def tool_text(tool: Tool) -> str:
    """Write a tool's definition as most templates print it."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    definition = tool.native or {"type": "function", "function": function}
    return json.dumps(definition, ensure_ascii=False)


def assemble(
    located: TextLocations,
    tokens: int,
    sizes: Sequence[int],
    tools: tuple[int, ...],
    method: Method,
    image_tokens: int,
    caveats: Sequence[Caveat],
) -> Count:
    """Share a prompt's tokens among its components. `sizes` are those of the located texts."""
    messages = [0] * len(located.conversation.messages)
    for owner, size in zip(located.owners, sizes, strict=True):
        messages[owner] += size
    components = dict.fromkeys(COMPONENTS, 0)
    for name, size in zip(message_components(located.conversation), messages, strict=True):
        components[name] += size
    spare = tokens - sum(messages)
    if spare < 0:
        components = apportion(components, tokens)
        messages = list(divide_tokens(messages, tokens))
        spare = 0
    warnings = [_DROPPED_TOOLS] if tools and not any(tools) else []
    if sum(tools) > spare:
        tools = divide_tokens(tools, spare)
    components["tools"] = sum(tools)
    components["template"] += spare - sum(tools)
    if located.media:
        for owner in located.media:
            messages[owner] += image_tokens
        components["images"] = image_tokens * len(located.media)
        reason = f"Each image, audio clip or file is allowed {image_tokens:,} tokens."
        caveats = [*caveats, (reason, _MEDIA_FRAMING * len(located.media))]
    total = tokens + components["images"]
    return Count(
        total=total,
        upper_bound=total + sum(slack for _, slack in caveats),
        exact=not caveats,
        method=method,
        components=components,
        messages=tuple(messages),
        tools=tools,
        warnings=(*warnings, *(reason for reason, _ in caveats)),
        drops_system=_drops_system(located),
    )


def _drops_system(located: TextLocations) -> bool:
    shown = set(located.owners)
    return any(
        message.role in ("system", "developer")
        and index not in shown
        and joined_text(message.parts).strip()
        for index, message in enumerate(located.conversation.messages)
    )


def at_least(located: TextLocations, floor: int, characters: int, image_tokens: int) -> Count:
    """Build the count of a prompt that was counted only in part, shared out by length."""
    sizes = [floor * len(text) // characters for _, text in located.texts]
    offered = located.conversation.tools
    tools = tuple(1 + floor * len(tool_text(tool)) // characters for tool in offered)
    stopped = (_STOPPED.format(floor), _MAX_CHARACTER_BYTES * characters - floor)
    count = assemble(located, floor, sizes, tools, "template", image_tokens, [stopped])
    return replace(count, at_least=True)


def _size_mentioned_tools(located: TextLocations, size: Callable[[str], int]) -> tuple[int, ...]:
    """Size the tools in a prompt whose template we cannot run."""
    if not (tools := located.conversation.tools):
        return ()
    framing = located.framing()
    # Templates print all the tools or none. A name also appears in each call that was kept.
    tool = max(tools, key=lambda tool: len(tool.name))
    calls = sum(offset < 0 and text.startswith(tool.name) for offset, text in located.texts)
    if framing.count(tool.name) <= calls:
        return (0,) * len(tools)
    return tuple(size(tool_text(tool)) for tool in tools)
