"""OpenAI's embeddings route. Its errors are worded as Chat's."""

from dataclasses import replace

import msgspec

from cabida.core.conversation import Conversation, Json, Request
from cabida.core.errors import InvalidRequest, LimitExceeded
from cabida.core.reply import Reply
from cabida.jsonio import loads
from cabida.wire import replies
from cabida.wire.chat.codec import CHAT
from cabida.wire.fields import optional, required, string, wrong

MAX_INPUTS = 2048
MAX_VECTOR_BYTES = 128 * 1024
"""4,096 numbers in indented JSON."""


def parse_request(body: object) -> Request:
    if not isinstance(body, dict):
        raise InvalidRequest("The request body must be a JSON object.")
    given = body.get("input")
    listed = isinstance(given, list) and bool(given) and not _is_token_ids(given)
    items = given if listed and isinstance(given, list) else [given]
    if len(items) > MAX_INPUTS:
        raise LimitExceeded(f"The request has {len(items)} inputs; the limit is {MAX_INPUTS}.")
    for index, item in enumerate(items):
        path = f"input[{index}]" if listed else "input"
        if item == []:
            raise InvalidRequest(f"`{path}` is an empty list.")
        if not (isinstance(item, str) or _is_token_ids(item)):
            raise wrong(path, "text or a list of token ids", item)
    conversation = Conversation(
        model=optional(body, "model", str), messages=(), output_cap=0, pins=("embeddings",)
    )
    inputs = tuple(item if isinstance(item, str) else len(item or ()) for item in items)
    return Request("chat", body, conversation, inputs=inputs)


def load_reply(content: bytes) -> object:
    """Leave the vectors as bytes: as Python's numbers, the largest batch would take 300 MB."""
    try:
        fields = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
        vectors = msgspec.json.decode(fields.pop("data"), type=list[msgspec.Raw])
        return {name: loads(bytes(value)) for name, value in fields.items()} | {"data": vectors}
    except (KeyError, ValueError, RecursionError):
        return loads(content)


def parse_reply(body: Json) -> Reply:
    return replies.read_reply(body, "embeddings", _read)


def _read(body: Json) -> Reply:
    required(body, "data", list)
    usage = replies.read_openai_usage(body, "prompt", "completion")
    if usage and usage.input_tokens is None:  # Voyage gives only a total.
        usage = msgspec.structs.replace(
            usage, input_tokens=replies.tokens(body["usage"], "total_tokens")
        )
    return Reply(model=string(body, "model"), usage=usage)


def _is_token_ids(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(token) is int for token in value)


EMBEDDINGS = replace(
    CHAT,
    path="/embeddings",
    retarget=lambda body, model, *_: body | {"model": model},
    load_reply=load_reply,
    parse_reply=parse_reply,
)
