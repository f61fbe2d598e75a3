"""Find the ids of things that a provider holds: responses, items, files, containers and prompts."""

from collections.abc import Iterator

from cabida.core.conversation import Json, Native, Request
from cabida.wire.codecs import CODECS, list_entries

_ID_FIELDS = {"file_id", "file_ids", "vector_store_ids", "container_id", "skill_id"}
_HOLDERS = {"container", "conversation", "prompt", "audio"}
"""Each is an id, or an object with an `id`."""
_CALLERS_OWN = {"parameters", "input_schema", "schema", "metadata", "input_examples"}
_BUILT_IN_SKILLS = {"pptx", "xlsx", "docx", "pdf"}


def may_hold_ids(request: Request) -> bool:
    """Can this request, or its reply, name anything that the provider holds?"""
    stored = CODECS[request.api].is_stored(request.body) and request.body.get("store") is not False
    return bool(stored or request.conversation.pins or request.conversation.held_history)


def ids_in_request(request: Request) -> tuple[list[str], list[str]]:
    """Give the ids that a request refers to, and those that its own items merely carry."""
    referred: list[object] = [request.conversation.previous_response_id, *_find_ids(request.body)]
    carried: list[object] = []
    for entry in list_entries(request):
        is_reference = entry.get("type") == "item_reference" or entry.keys() == {"id"}
        (referred if is_reference else carried).append(entry.get("id"))
    return _only_ids(referred), _only_ids(carried)


def ids_in_reply(native: Native | None) -> list[str]:
    """Give the ids in a whole reply, in the start of a stream, or in one part."""
    if native is None:
        return []
    output = native.json.get("output")
    items = (native.json, *(output if isinstance(output, list) else ()))
    own = [item.get("id") for item in items if isinstance(item, dict)]
    return _only_ids([*own, *_find_ids(native.json)])


def _find_ids(body: Json) -> Iterator[object]:
    waiting: list[object] = [body]
    while waiting:
        if isinstance(node := waiting.pop(), list):
            waiting += node
        for key, value in node.items() if isinstance(node, dict) else ():
            if key in _ID_FIELDS or (key == "container" and isinstance(value, str)):
                yield from value if isinstance(value, list) else (value,)
            elif key in _HOLDERS and isinstance(value, dict):
                yield value.get("id")
            elif key == "conversation" and node is body:
                yield value
            # A call's arguments may use any names.
            if key not in _CALLERS_OWN and not (
                key in ("input", "arguments") and type(value) is dict
            ):
                waiting.append(value)


def _only_ids(values: list[object]) -> list[str]:
    return [id for id in values if isinstance(id, str) and id and id not in _BUILT_IN_SKILLS]
