"""A model that calls tools in any protocol, and the official SDKs reading what it said."""

import json
from collections import deque

import anthropic
import httpx2
import openai

from cabida.core.conversation import Text, ToolCall
from cabida.core.events import reply_events
from cabida.core.reply import Reply, Usage
from cabida.wire.codecs import CODECS
from tests.support.upstream import Events

APIS = ("chat", "messages", "responses")
REFUND = {
    "type": "object",
    "properties": {"order": {"type": "string"}, "amount": {"type": "number"}},
    "required": ["order", "amount"],
    "additionalProperties": False,
}
RULES = "contract_format: 2\ntool_rules:\n  refund:\n    amount: {type: number, maximum: 100}\n"


def refund(amount, **more):
    return "refund", {"order": "A1", "amount": amount, **more}


class Caller:
    """Answers each request with the next turn: texts, and calls as a name and its arguments."""

    def __init__(self, upstream, *turns, stop_reason=None):
        self.turns, self.upstream, self.stop_reason = deque(turns), upstream, stop_reason
        upstream.default = self

    def __call__(self, seen):
        number, codec = (
            len(self.upstream.calls),
            next(c for c in CODECS.values() if seen.path.endswith(c.path)),
        )
        parts = tuple(
            Text(each)
            if isinstance(each, str)
            else ToolCall(
                f"call_{number}_{at}",
                each[0],
                each[1] if isinstance(each[1], str) else json.dumps(each[1]),
            )
            for at, each in enumerate(self.turns.popleft())
        )
        reason = "tool_calls" if any(isinstance(each, ToolCall) for each in parts) else "stop"
        reason, self.stop_reason = self.stop_reason or reason, None
        reply = Reply(
            id=f"reply_{number}", model="m", parts=parts, stop_reason=reason, usage=Usage(None, 9)
        )
        if not seen.body.get("stream"):
            return codec.encode_reply(reply, 1, seen.body)
        writer = codec.writer(seen.body, 1)
        return Events(
            [piece for event in reply_events(reply) for piece in (writer.write(event), 0.002)]
        )


def deployment(upstream, api="chat"):
    return {"base_url": upstream.url, "model": "m", "api": api, "served_context_window": 200_000}


def definition(api, name="refund", schema=REFUND):
    if api == "messages":
        return {"name": name, "input_schema": schema}
    flat = {"name": name, "parameters": schema}
    return {"type": "function"} | (flat if api == "responses" else {"function": flat})


def through_sdk(api, url, model, stream, texts=None, tools=None, **client):
    """The text and the calls, as the SDK puts them together. `texts` gets each piece."""
    # Loading certificates would take longer than all the rest.
    client = client or {"http_client": httpx2.Client(verify=False)}
    asked = {"model": model, "tools": tools or [definition(api)]}
    question, texts = [{"role": "user", "content": "Refund A1."}], [] if texts is None else texts
    if api == "messages":
        with anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="k", **client) as sdk:
            asked |= {"messages": question, "max_tokens": 200}
            if stream:
                with sdk.messages.stream(**asked) as events:
                    texts.extend(events.text_stream)
                    blocks = events.get_final_message().content
            else:
                blocks = sdk.messages.create(**asked).content
        text = "".join(each.text for each in blocks if each.type == "text")
        return text, [(each.name, each.input) for each in blocks if each.type == "tool_use"]
    with openai.OpenAI(base_url=url.removesuffix("/v1") + "/v1", api_key="k", **client) as sdk:
        if api == "chat":
            if stream:
                with sdk.chat.completions.stream(messages=question, **asked) as events:
                    texts.extend(each.delta for each in events if each.type == "content.delta")
                    message = events.get_final_completion().choices[0].message
            else:
                message = sdk.chat.completions.create(messages=question, **asked).choices[0].message
            text, calls = (
                message.content or "",
                [each.function for each in message.tool_calls or ()],
            )
        else:
            if stream:
                with sdk.responses.stream(input=question, **asked) as events:
                    texts.extend(e.delta for e in events if e.type == "response.output_text.delta")
                    response = events.get_final_response()
            else:
                response = sdk.responses.create(input=question, **asked)
            text, calls = (
                response.output_text,
                [i for i in response.output if i.type.endswith("_call")],
            )
    return text, [
        (c.name, c.input if hasattr(c, "input") else json.loads(c.arguments)) for c in calls
    ]
