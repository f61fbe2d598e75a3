"""A history as plain text, to be summarised in pieces when it is too long to be read at once."""

from collections.abc import Iterator

from msgspec import Struct

from cabida.core.conversation import (
    Attachment,
    Conversation,
    Image,
    Message,
    Text,
    ToolCall,
    joined_text,
    leading_system,
)


class Transcript(Struct, frozen=True):
    text: str
    opening: str
    closing: str
    """The agent's request for a summary, as it stands before the text and after."""

    def ask_about(self, piece: str) -> str:
        return (
            "A conversation is too long to be summarised at once. This is one part of it, so it "
            f"may begin or end abruptly.\n\n<part>\n{piece}\n</part>\n\n"
            "The request for its summary is:\n\n"
            f"<request>\n{self.opening}{self.closing}\n</request>\n\n"
            "Summarise this part alone, briefly and as plain text. Keep what the user asked "
            "for, what was decided, changed, found and tried, and the exact names of files."
        )

    def ask_with(self, summaries: list[str], rest: str) -> str:
        parts = "\n\n".join(f"<part>\n{summary}\n</part>" for summary in summaries)
        latest = f"\n\nIt went on, word for word:\n\n{rest}" if rest else ""
        return (
            f"{self.opening}[The conversation was too long to show whole. These are summaries of "
            f"its parts, in order.]\n\n{parts}{latest}\n\n{self.closing}"
        )


def write_transcript(conversation: Conversation, max_request_chars: int) -> Transcript | None:
    """Take the user's last message for the request. Some agents put the whole history in that."""
    messages = conversation.messages[leading_system(conversation) :]
    asking = next((message for message in reversed(messages) if message.role == "user"), None)
    if asking is None:
        return None
    texts = [text for message in messages if message is not asking for text in _write(message)]
    opening, closing = "", joined_text(asking.parts)
    if len(closing) > max_request_chars:
        head, tail = max_request_chars // 3, max_request_chars * 2 // 3
        texts.append(closing)
        opening, closing = f"{closing[:head]}\n\n", closing[-tail:]
    return Transcript("\n\n".join(texts), opening, closing)


def split_off(text: str, size: int) -> tuple[str, str]:
    """Split off at most `size` characters, between messages, lines or words where it can."""
    if len(text) <= size:
        return text, ""
    breaks = (text.rfind(mark, size // 2, size) for mark in ("\n\n[", "\n", " "))
    end = next((at for at in breaks if at > 0), max(1, size))
    return text[:end], text[end:]


def _write(message: Message) -> Iterator[str]:
    speaker = "result" if message.role == "tool" else message.role
    for part in message.content:
        if type(part) is Text and part.text:
            yield f"[{speaker}]\n{part.text}"
        elif type(part) is ToolCall:
            yield f"[call of {part.name}]\n{part.arguments}"
        elif isinstance(part, Image | Attachment):
            yield f"[{speaker} had an attachment]"
