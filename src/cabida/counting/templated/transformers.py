"""How transformers renders a request."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date

from cabida.core.conversation import Json
from cabida.counting.templated.engine import (
    Rendered,
    clock,
    parsed_arguments,
    template_arguments,
    texts,
    to_json,
)
from cabida.counting.templated.sandbox import Sandbox, Template


class TransformersRenderer:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self._template = Template(source, Sandbox({"tojson": to_json}))
        self._special_tokens = special_tokens

    def render(self, body: Json, today: date) -> Rendered:
        messages = []
        for message in body["messages"]:
            message = {**message, "content": "\n".join(texts(message.get("content")))}
            if message["role"] == "developer":
                message["role"] = "system"
            if message.get("tool_calls"):
                message["tool_calls"] = [
                    {
                        **c,
                        "function": {
                            **c["function"],
                            "arguments": parsed_arguments(c["function"].get("arguments")),
                        },
                    }
                    for c in message["tool_calls"]
                ]
            messages.append(message)
        return Rendered(
            self._template.render(
                {
                    **self._special_tokens,
                    **clock(today),
                    "messages": messages,
                    "tools": body.get("tools"),
                    "documents": None,
                    "add_generation_prompt": True,
                    **template_arguments(body),
                }
            )
        )
