"""What the strict providers share: a model's script, signatures, and a record of refusals."""

import base64
import hashlib
import itertools
import json
import re
from dataclasses import dataclass

from aiohttp import web

from tests.support.providers import tools
from tests.support.replies import api_of, encoded
from tests.support.upstream import Events, Scripted

ROUNDS = (("Logroño", "東京 🗼"), ("Lima", "Oslo"), ("Accra", "Perth"))
FORECAST = "Sol en Logroño, 雨 in 東京 ☔."
OUTPUT_TOKENS = 40


class Refusal(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status} {json.dumps(body, ensure_ascii=False)}")
        self.status, self.body = status, body


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class Step:
    """What the model says next, before any provider gives it a form."""

    thought: str
    text: str
    calls: tuple[Call, ...]
    input_tokens: int


class Strict(Scripted):
    """Its model calls the first tool twice in each of `ROUNDS`, and then gives its forecast.

    A provider has `check_API`, `whole_API` and `stream_API` for each protocol that it speaks.
    """

    engine: str
    models: tuple[str, ...]
    tool_prompt_tokens = 0

    def __init__(self):
        super().__init__(self._answer)
        self.paths["/v1/models"] = {"data": [{"id": model} for model in self.models]}
        self._serials = itertools.count(1)
        self.reset()

    def reset(self):
        self.calls.clear()
        self.queue.clear()
        self.refusals, self.overloaded, self.calls_tools = [], False, True
        self.signatures = []
        """Those that it gave out, and wants back."""

    def deployment(self, model, **settings):
        return {"engine": self.engine, "base_url": self.url, "model": model, **settings}

    def refusal(self, message, status=400, **fields):
        error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
        return Refusal(status, {"error": error | fields})

    def call_id(self, position):
        """`position` counts the conversation's calls."""
        return f"call_{self.unique(24)}"

    def unique(self, length):
        """Letters and digits that it has not given before."""
        digest = hashlib.sha512(f"{self.engine}{next(self._serials)}".encode()).digest()
        return re.sub(r"\W", "", base64.b64encode(digest).decode())[:length]

    def signature(self, *signed):
        """Only this provider makes it, and only for these values."""
        digest = hashlib.sha512(json.dumps([self.engine, signed], sort_keys=True).encode()).digest()
        return base64.b64encode(digest * 3 + b"\xfb\xff").decode()

    def issue(self, signature):
        self.signatures.append(signature)
        return signature

    def check_tools(self, body):
        """The rule for names is in openai, groq and mistral-common, and assumed of the others."""
        if name := tools.refused_name(body, tools.PLAIN_NAME):
            raise self.refusal(f"Invalid name '{name}': it must match '{tools.PLAIN_NAME}'.")
        for schema in tools.schemas_of(body):
            if error := self.schema_error(schema):
                raise self.refusal(f"Invalid schema for function: {error}")

    def schema_error(self, schema):
        if schema.get("type") != "object":
            # end-4/dots-hyprland#3640
            return "schema must be a JSON Schema of 'type: \"object\"'."
        return tools.schema_error(schema)

    def check(self, api, body):
        self.check_tools(body)
        getattr(self, f"check_{api}")(body)

    def _answer(self, seen):
        api, body = api_of(seen), seen.body
        if self.overloaded:
            busy = self.refusal("Overloaded", 529, type="overloaded_error")
            return web.json_response(busy.body, status=529, headers={"retry-after": "0"})
        try:
            self.check(api, body)
        except Refusal as refusal:
            self.refusals.append(f"{body['model']}: {refusal}")
            return web.json_response(refusal.body, status=refusal.status)
        if not body.get("stream"):
            return getattr(self, f"whole_{api}")(body, self._step(body))
        return Events([encoded(getattr(self, f"stream_{api}")(body, self._step(body)))])

    def _step(self, body):
        history = body.get("messages") or body["input"]
        answered = sum(map(_is_result, nodes(history)))
        offered = body.get("tools") or []
        texts = [history, offered, body.get("system"), body.get("instructions")]
        tokens = _words_length(texts) // 4 + (20 + self.tool_prompt_tokens) * bool(offered) + 8
        if not (offered and self.calls_tools) or answered >= 2 * len(ROUNDS):
            return Step("That is all of them.", FORECAST, (), tokens)
        cities, name = ROUNDS[answered // 2], tools.functions_of(body)[0]["name"]
        key = next(iter(tools.schemas_of(body)[0].get("properties") or ["city"]))
        calls = (
            Call(self.call_id(answered + n), name, json.dumps({key: city}, ensure_ascii=False))
            for n, city in enumerate(cities)
        )
        # Models often call with no word to the user.
        text = "" if answered % 4 else "Checking."
        return Step(f"Next are {' and '.join(cities)}.", text, tuple(calls), tokens)


def nodes(value):
    """Every object in a JSON value."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from nodes(each)


def pieces(text, size=14):
    return [text[n : n + size] for n in range(0, len(text), size)]


def unknown(given, known):
    """The first key that is not among the words of `known`."""
    return next((key for key in given if key not in known.split()), None)


def without(value, *keys):
    if isinstance(value, dict):
        return {key: without(each, *keys) for key, each in value.items() if key not in keys}
    return [without(each, *keys) for each in value] if isinstance(value, list) else value


def open_object(schema):
    objects = (each for each in nodes(schema) if each.get("type") == "object")
    return any(each.get("additionalProperties") is not False for each in objects)


def optional_properties(schema):
    objects = (each for each in nodes(schema) if each.get("type") == "object")
    return [
        name
        for each in objects
        for name in each.get("properties", ())
        if name not in each.get("required", ())
    ]


def _is_result(node):
    return node.get("role") == "tool" or node.get("type") in ("tool_result", "function_call_output")


def _words_length(value):
    opaque = ("signature", "encrypted_content", "extra_content", "reasoning_details")
    return len(json.dumps(without(value, *opaque), ensure_ascii=False))
