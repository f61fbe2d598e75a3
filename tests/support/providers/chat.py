"""Chat Completions as OpenAI words it. Each provider overrides what it does otherwise."""

from tests.support.providers.strict import OUTPUT_TOKENS, Strict, nodes, pieces


class Chat(Strict):
    reasoning_field = None

    def check_pairing(self, body):
        waiting = []
        for message in [*body["messages"], {"role": "end"}]:
            if message["role"] == "tool":
                if message.get("tool_call_id") not in waiting:
                    # Reported, of OpenAI, Azure and DeepSeek.
                    raise self.refusal(
                        "Invalid parameter: messages with role 'tool' must be a response to a "
                        "preceeding message with 'tool_calls'."
                    )
                waiting.remove(message["tool_call_id"])
            elif waiting:
                # Reported, of the same.
                raise self.refusal(
                    "An assistant message with 'tool_calls' must be followed by tool messages "
                    "responding to each 'tool_call_id'."
                )
            else:
                waiting = [call["id"] for call in calls_of(message)]

    def message(self, step):
        message = {"role": "assistant", "content": step.text or None}
        if self.reasoning_field:
            message[self.reasoning_field] = step.thought
        if step.calls:
            message["tool_calls"] = [written(call) for call in step.calls]
        return message

    def deltas(self, step):
        yield {"role": "assistant", "content": ""}
        if self.reasoning_field:
            yield from ({self.reasoning_field: each} for each in pieces(step.thought))
        yield from ({"content": each} for each in pieces(step.text))
        yield from self.call_deltas(step)

    def call_deltas(self, step):
        for index, call in enumerate(step.calls):
            opening = {"index": index, "function": {"name": call.name, "arguments": ""}}
            yield {"tool_calls": [written(call) | opening]}
            for each in pieces(call.arguments):
                yield {"tool_calls": [{"index": index, "function": {"arguments": each}}]}

    def whole_chat(self, body, step):
        choice = {"index": 0, "message": self.message(step), "finish_reason": finish(step)}
        return self._head(body, "chat.completion") | {"choices": [choice], "usage": usage(step)}

    def stream_chat(self, body, step):
        head = self._head(body, "chat.completion.chunk")
        yield from (head | each for each in self.chunks(body, step))
        yield b"data: [DONE]\n\n"

    def chunks(self, body, step):
        yield from map(choice, self.deltas(step))
        yield choice({}, finish(step))
        if (body.get("stream_options") or {}).get("include_usage"):
            yield {"choices": [], "usage": usage(step)}

    def _head(self, body, kind):
        reply_id = f"chatcmpl-{self.unique(29)}"
        return {"id": reply_id, "object": kind, "created": 1, "model": body["model"]}


def choice(delta, finish_reason=None):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def finish(step):
    return "tool_calls" if step.calls else "stop"


def usage(step):
    return {
        "prompt_tokens": step.input_tokens,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": step.input_tokens + OUTPUT_TOKENS,
    }


def written(call):
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def whole_calls(step):
    return [written(call) | {"index": index} for index, call in enumerate(step.calls)]


def calls_of(message):
    return message.get("tool_calls") or []


def cap_of(body):
    return body.get("max_completion_tokens") or body.get("max_tokens") or 0


def forces_a_tool(body):
    return body.get("tool_choice") not in (None, "auto", "none")


def images_in(value):
    return [each["image_url"] for each in nodes(value) if each.get("type") == "image_url"]


def current_turn(body):
    """The messages since the user last spoke."""
    roles = [message["role"] for message in body["messages"]]
    spoke = max((n for n, role in enumerate(roles) if role == "user"), default=-1)
    return body["messages"][spoke + 1 :]


def strict_schemas(body):
    """Of a Chat or a Responses request."""
    holders = [body.get("tools"), body.get("response_format"), body.get("text")]
    strict = (each for each in nodes(holders) if each.get("strict") is True)
    return [each.get("schema") or each.get("parameters") for each in strict]
