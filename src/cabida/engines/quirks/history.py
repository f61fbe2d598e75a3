"""Clean a history in the provider's own protocol of what a translation would not have written.

A caller sends back our replies as it got them, and another model may have made those.
"""

from cabida.core.change import Change
from cabida.core.conversation import Json
from cabida.engines.quirks.transforms import Target
from cabida.wire.body_edits import Edit, content_blocks, join_content, map_entries, without
from cabida.wire.chat.encoder import attachment_label
from cabida.wire.tools import ABOUT_TOOLS

_CLEANED = Change("messages", "left out or filled in what was blank")


def clean_history(body: Json, target: Target) -> Edit | None:
    clean = {"chat": _clean_message, "messages": _clean_turn, "responses": _clean_item}[target.api]
    # Without its last turn, a request would ask for the answer before it to be continued.
    last = body["messages"][-1] if target.api == "messages" else None
    return map_entries(body, lambda e: clean(e) or (e if e is last else None), _CLEANED)


def clean_system(body: Json, target: Target) -> Edit | None:
    system = body.get("system") if target.api == "messages" else None
    if not isinstance(system, list) or (kept := _drop_blank_text(system)) == system:
        return None
    return Edit(body | {"system": kept} if kept else without(body, ["system"]), _CLEANED)


def drop_choice_without_tools(body: Json, target: Target) -> Edit | None:
    if target.api != "chat" or body.get("tools") or body.get("functions"):
        return None
    idle = [key for key in ABOUT_TOOLS if body.get(key) not in (None, [])]
    if not idle or body.get("tool_choice") not in (None, "auto", "none"):
        return None
    return Edit(without(body, idle), Change("settings", "left out the settings for absent tools"))


def drop_empty_lists(body: Json, target: Target) -> Edit | None:
    messages = body["messages"] if target.api == "chat" else []
    if not messages or [] not in (body.get("tools"), *(m.get("tool_calls") for m in messages)):
        return None
    messages = [without(m, ["tool_calls"]) if m.get("tool_calls") == [] else m for m in messages]
    body = without(body, ["tools"] * (body.get("tools") == [])) | {"messages": messages}
    return Edit(body, _CLEANED)


def join_split_turns(body: Json, target: Target) -> Edit | None:
    """In Chat, results must directly follow the one message that holds all their calls."""
    messages: list[Json] = []
    positions: list[list[int]] = []
    for index, message in enumerate(body["messages"] if target.api == "chat" else ()):
        if message["role"] == "assistant" and messages and messages[-1].get("tool_calls"):
            messages[-1] = join_messages(messages[-1], message)
            positions[-1].append(index)
        else:
            messages.append(message)
            positions.append([index])
    if all(len(joined) == 1 for joined in positions):
        return None
    change = Change("messages", "joined the parts of an assistant's turn")
    return Edit(body | {"messages": messages}, change, positions)


def join_messages(first: Json, second: Json) -> Json:
    joined = second | first | {"content": join_content(first.get("content"), second.get("content"))}
    calls = [*(first.get("tool_calls") or ()), *(second.get("tool_calls") or ())]
    return joined | {"tool_calls": calls} if calls else joined


def move_media_from_results(body: Json, target: Target) -> Edit | None:
    """For a provider whose tool messages hold only text. The rest follows in a user's message."""
    entries: list[tuple[Json, list[int]]] = []
    media: list[Json] = []
    for index, message in enumerate(given := body["messages"]):
        blocks = content_blocks(message) if message["role"] == "tool" else []
        if attached := [block for block in blocks if block["type"] != "text"]:
            label = attachment_label(message.get("tool_call_id", ""))
            media += [{"type": "text", "text": label}, *attached]
            text = [block for block in blocks if block["type"] == "text"]
            message = message | {"content": text or "See the attachment below."}
        entries.append((message, [index]))
        if media and (index + 1 == len(given) or given[index + 1]["role"] != "tool"):
            entries.append(({"role": "user", "content": media}, [index]))
            media = []
    if len(entries) == len(given):
        return None
    change = Change("messages", "moved results' attachments into a user's message")
    return Edit(body | {"messages": [e for e, _ in entries]}, change, [at for _, at in entries])


def _clean_message(message: Json) -> Json:
    if message["role"] != "assistant":
        return message
    if calls := message.get("tool_calls"):
        filled = list(map(_fill_call, calls))
        return message if filled == calls else message | {"tool_calls": filled}
    said = any(message.get(key) for key in ("function_call", "audio", "refusal"))
    return message if said or message.get("content") is not None else message | {"content": ""}


def _fill_call(call: Json) -> Json:
    if not isinstance(function := call.get("function"), dict) or function.get("arguments"):
        return call
    return call | {"function": function | {"arguments": "{}"}}


def _clean_turn(turn: Json) -> Json | None:
    content = turn["content"]
    if isinstance(content, str):
        return turn if content.strip() else None
    if turn["role"] == "system":
        return turn
    # The provider wrote a turn that is signed or cited, and wants even its line breaks back.
    if any(block.get("signature") or block.get("citations") for block in content):
        return turn | {"content": [block for block in content if block.get("text") != ""]}
    # Results must come before anything else.
    blocks = sorted(_drop_blank_text(content), key=lambda block: block["type"] != "tool_result")
    return turn | {"content": blocks} if blocks else None


def _drop_blank_text(blocks: list[Json]) -> list[Json]:
    return [
        block | {"content": _drop_blank_text(block["content"])}
        if block["type"] == "tool_result" and isinstance(block.get("content"), list)
        else block
        for block in blocks
        if block["type"] != "text" or block["text"].strip()
    ]


def _clean_item(item: Json) -> Json:
    if item.get("type") == "function_call":
        # An SDK's stream helper adds `parsed_arguments`.
        return without(item, ["parsed_arguments"]) | {"arguments": item.get("arguments") or "{}"}
    if item.get("role") != "assistant" or not isinstance(item.get("content"), list):
        return item
    blocks = [
        block | {"type": "output_text"} if block["type"] in ("input_text", "text") else block
        for block in item["content"]
    ]
    return item | {"content": blocks}


CLEANING = (clean_history, clean_system, drop_choice_without_tools, join_split_turns)
