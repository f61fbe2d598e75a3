"""Tell a model that it repeats a call, and end a conversation in which it goes on doing so."""

from cabida.core.change import Change
from cabida.core.conversation import Request, joined_text
from cabida.core.errors import CabidaError
from cabida.core.rewrite import Rewrite
from cabida.toolcalls.loops import Repeat, find_loops, word_notice
from cabida.wire.history_edits import shorten_history

_TOLD = Change("loop", "told the model that it repeats a call")


def notice_loops(request: Request) -> tuple[Request, Repeat | None]:
    """Add a notice to each repeated result, and give the repeat that the model is about to see.

    A notice stays in every later turn, so that each prompt still begins as the last did.
    """
    loops, messages = find_loops(request.conversation), request.conversation.messages
    if not loops.repeats:
        return request, None
    kept: dict[int, Rewrite | None] = dict.fromkeys(range(len(messages)))
    for repeat in loops.repeats:
        content = messages[repeat.index].content
        text = f"{joined_text(content)}\n\n{word_notice(repeat)}"
        kept[repeat.index] = Rewrite(text=text, media=len(content))
    return shorten_history(request, kept, [_TOLD]), loops.current


def refuse_loop(repeat: Repeat | None, limit: int, status: int) -> None:
    if repeat and repeat.times >= limit:
        raise CabidaError(
            f"The model is stuck: it has made the same call to {repeat.tool[:60]!r} "
            f"{repeat.times} times with the same result (max_repeated_calls is {limit}). "
            "Send it a new message to go on.",
            status=status,
            code="repeated_calls",
        )
