"""Choose what an oversized conversation can lose without becoming invalid."""

from __future__ import annotations

from cabida.core.conversation import Conversation, Text, ToolCall, ToolResult


def old_results(conversation: Conversation, appended: int) -> list[tuple[int, str]]:
    """Text-only results that the model has already answered, oldest first, with their text."""
    messages = conversation.messages[: len(conversation.messages) - appended]
    answered = max((i for i, each in enumerate(messages) if each.role == "assistant"), default=0)
    found = []
    for index, message in enumerate(messages[:answered]):
        for part in message.parts:
            if isinstance(part, ToolResult):
                texts = [each.text for each in part.parts if isinstance(each, Text)]
                if len(texts) == len(part.parts):
                    found.append((index, "\n".join(texts)))
    return found


def shortened(text: str, keep: int) -> str:
    """Keep both ends, since a log's cause and a document's subject sit there."""
    head, tail = keep - keep // 3, keep // 3
    note = f"\n[{len(text) - keep} characters removed to fit the context window]\n"
    return text[:head] + note + text[len(text) - tail :]


def droppable_turns(
    conversation: Conversation, appended: int, *, alternate: bool
) -> list[list[int]]:
    """Groups of message positions that may go, oldest first.

    With `alternate`, a group runs from one assistant message to the next, so that roles still
    alternate when it goes, as some templates demand. A call and its results are always one group.
    System prompts, the first and latest instruction and the last message always stay. So do the
    `appended` messages of a repair, which is not the latest instruction but a remark on it.
    """
    messages = conversation.messages
    own = len(messages) - appended
    users = [index for index, message in enumerate(messages[:own]) if message.role == "user"]
    kept = {*users[:1], *users[-1:], *range(own - 1, len(messages))}
    call_at: dict[str, int] = {}
    # A message that answers a call, or shares an entry of the body, is tied to what came before.
    tied_back_to = list(range(len(messages)))
    for index, message in enumerate(messages):
        if index and set(message.sources) & set(messages[index - 1].sources):
            tied_back_to[index] = index - 1
        for part in message.parts:
            if isinstance(part, ToolCall):
                call_at[part.id] = index
            elif isinstance(part, ToolResult):
                tied_back_to[index] = min(tied_back_to[index], call_at.get(part.call_id, index))

    turns: list[list[int]] = []
    turn: list[int] = []
    reach = len(messages)
    first_answer = next((i for i, each in enumerate(messages) if each.role == "assistant"), reach)
    for index in reversed(range(len(messages))):
        message = messages[index]
        reach = min(reach, tied_back_to[index])
        if message.role not in ("system", "developer"):
            turn.append(index)
        may_begin = message.role == "assistant" or index < first_answer or not alternate
        if turn and reach >= index and may_begin:
            turns.append(turn[::-1])
            turn = []
    return [turn for turn in reversed(turns) if kept.isdisjoint(turn)]
