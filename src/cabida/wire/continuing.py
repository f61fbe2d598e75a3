"""The request that follows an answer's tool calls."""

from collections.abc import Sequence

from cabida.core.conversation import Json, Request


def with_results(request: Request, reply: Json, results: Sequence[tuple[str, str]]) -> Json:
    """The answer goes back as it came, signatures and all. A result is a call's id and a text."""
    body, choice = dict(request.body), request.conversation.tool_choice
    if choice and choice.mode in ("required", "named"):
        # Forced again, the model could never give its answer.
        del body["tool_choice"]
    if request.api == "responses":
        asked = body.get("input") or []
        asked = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
        kinds = {item.get("call_id"): item["type"] for item in reply["output"]}
        outputs = [
            {"type": f"{kinds.get(id, 'function_call')}_output", "call_id": id, "output": text}
            for id, text in results
        ]
        return body | {"input": [*asked, *reply["output"], *outputs]}
    if request.api == "messages":
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": t} for id, t in results]
        turns = [
            {"role": "assistant", "content": reply["content"]},
            {"role": "user", "content": blocks},
        ]
    else:
        message = reply["choices"][0]["message"]
        # Some engines give their calls no ids.
        calls = [
            c | {"id": id}
            for c, (id, _) in zip(message.get("tool_calls") or (), results, strict=False)
        ]
        turns = [message | {"tool_calls": calls}]
        turns += [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]
    return body | {"messages": [*body["messages"], *turns]}
