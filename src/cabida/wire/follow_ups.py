"""Make a follow-up of ours right for an engine that reads Chat Completions."""

from cabida.core.change import Change
from cabida.core.conversation import Json, OutputFormat, Request
from cabida.core.origins import count_appended
from cabida.wire.body_edits import append_text, without
from cabida.wire.chat.encoder import response_format
from cabida.wire.derivation import derive

_CONSTRAINED = Change("follow_up", "held the answer to a grammar")
_JOINED = Change("follow_up", "joined that to the last message")


def constrain_answer(request: Request, schema: Json, instruction: str) -> Request:
    """Hold the answer to a schema. The tools stay, so the prompt begins as it did."""
    *earlier, last = request.body["messages"]
    messages = [*earlier, last | {"content": append_text(last["content"], instruction)}]
    held = response_format(OutputFormat(schema, "reply"))
    # An engine makes a grammar of its own for a forced call, and takes only one.
    body = without(request.body, ["tool_choice"]) | {"messages": messages, "response_format": held}
    return derive(request, body, [_CONSTRAINED])


def join_follow_up(request: Request, role: str = "tool") -> Request:
    """Join our message to one of this role before it, since many templates want roles to alternate.

    A turn between them would be words that the model never wrote, and models copy those.
    """
    if request.api != "chat" or not count_appended(request):
        return request
    *earlier, ours = request.body["messages"]
    if not earlier or earlier[-1]["role"] != role or ours["role"] != "user":
        return request
    joined = earlier[-1] | {"content": append_text(earlier[-1].get("content"), ours["content"])}
    body = request.body | {"messages": [*earlier[:-1], joined]}
    return derive(request, body, [_JOINED], [(index,) for index in range(len(earlier))])
