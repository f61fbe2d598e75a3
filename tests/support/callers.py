"""One conversation through an official SDK, the same way in each protocol."""

import json
from dataclasses import dataclass

import anthropic
import openai

API_ERRORS = (openai.APIError, anthropic.APIError)
BAD_REQUEST = (openai.BadRequestError, anthropic.BadRequestError)
SYSTEM = "Be brief."
WEATHER = {"name": "weather", "description": "Today's weather in a city."}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def weather(city: str) -> str:
    """Today's weather in a city."""
    return f"21° in {city}"


@dataclass
class Heard:
    text: str
    calls: dict
    """Each call's arguments, by its id."""
    stop: str
    usage: tuple


def sdk_client(api, url, key="unused", *, asynchronous=False, **options):
    """`url` ends in `/v1`, which Anthropic's client adds by itself."""
    if api == "messages":
        kind = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
        return kind(base_url=url.removesuffix("/v1"), api_key=key, **options)
    kind = openai.AsyncOpenAI if asynchronous else openai.OpenAI
    return kind(base_url=url, api_key=key, **options)


def resource(api, client):
    return client.chat.completions if api == "chat" else getattr(client, api)


def question(api, text="Hello", model="auto"):
    """The least that `create` takes."""
    if api == "responses":
        return {"model": model, "input": text}
    return {"model": model, "messages": [{"role": "user", "content": text}], "max_tokens": 50}


def caller(api, gateway, **options):
    client = sdk_client(api, f"{gateway.url}/v1", max_retries=0)
    return CALLERS[api](client, **options)


class Caller:
    """Streams go through the SDK's own accumulator, which is strict about the order of events."""

    accumulates = True

    def __init__(self, client, *, stream, model="auto", tools=False, cap=50, schema=CITY):
        self.client, self.history = client, []
        self._stream, self._cap, self._schema = stream, cap, schema
        self._fields = {"model": model} | ({"tools": [self._tool()]} if tools else {})

    def say(self, text, **fields):
        self.history.append({"role": "user", "content": text})
        return self._send(self._fields | fields)

    def run_tools(self, heard, padding="", **fields):
        results = {id: weather(**each) + padding for id, each in heard.calls.items()}
        self.history += self._results(results)
        return self._send(self._fields | fields)

    def _call(self, resource, final, fields):
        if not self._stream:
            return resource.create(**fields)
        if not self.accumulates:
            *_, last = resource.create(**fields, stream=True)
            return last.response
        with resource.stream(**fields) as stream:
            return getattr(stream, final)()


class ChatCaller(Caller):
    FORCED, CALLED, DONE = "required", "tool_calls", "stop"

    def _tool(self):
        return {"type": "function", "function": WEATHER | {"parameters": self._schema}}

    def _send(self, fields):
        messages = [{"role": "system", "content": SYSTEM}, *self.history]
        fields |= {"messages": messages, "max_tokens": self._cap}
        fields |= {"stream_options": {"include_usage": True}} if self._stream else {}
        reply = self._call(self.client.chat.completions, "get_final_completion", fields)
        (choice,) = reply.choices
        self.history.append(choice.message)
        calls = {c.id: json.loads(c.function.arguments) for c in choice.message.tool_calls or ()}
        usage = reply.usage.prompt_tokens, reply.usage.completion_tokens
        return Heard(choice.message.content or "", calls, choice.finish_reason, usage)

    def _results(self, results):
        return [{"role": "tool", "tool_call_id": id, "content": r} for id, r in results.items()]


class MessagesCaller(Caller):
    FORCED, CALLED, DONE = {"type": "any"}, "tool_use", "end_turn"

    def _tool(self):
        return WEATHER | {"input_schema": self._schema}

    def _send(self, fields):
        fields |= {"system": SYSTEM, "messages": self.history, "max_tokens": self._cap}
        reply = self._call(self.client.messages, "get_final_message", fields)
        self.history.append({"role": "assistant", "content": reply.content})
        text = "".join(each.text for each in reply.content if each.type == "text")
        calls = {each.id: each.input for each in reply.content if each.type == "tool_use"}
        read = reply.usage.input_tokens + (reply.usage.cache_read_input_tokens or 0)
        return Heard(text, calls, reply.stop_reason, (read, reply.usage.output_tokens))

    def _results(self, results):
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": r} for id, r in results.items()
        ]
        return [{"role": "user", "content": blocks}]


class ResponsesCaller(Caller):
    FORCED, CALLED, DONE = "required", "completed", "completed"

    def _tool(self):
        return {"type": "function", **WEATHER, "parameters": self._schema}

    def _send(self, fields):
        fields |= {"instructions": SYSTEM, "input": self.history, "max_output_tokens": self._cap}
        reply = self._call(self.client.responses, "get_final_response", fields)
        self.history += reply.output
        called = (each for each in reply.output if each.type == "function_call")
        calls = {each.call_id: json.loads(each.arguments) for each in called}
        usage = reply.usage.input_tokens, reply.usage.output_tokens
        return Heard(reply.output_text, calls, reply.status, usage)

    def _results(self, results):
        kind = "function_call_output"
        return [{"type": kind, "call_id": id, "output": r} for id, r in results.items()]


CALLERS = {"chat": ChatCaller, "messages": MessagesCaller, "responses": ResponsesCaller}
