"""Call ids that a provider takes, alike in each call and its result."""

import re
from collections import Counter, defaultdict, deque

from xxhash import xxh3_64_hexdigest

from cabida.core.change import Change
from cabida.core.conversation import Json
from cabida.engines.quirks.transforms import Target, Transform
from cabida.wire.body_edits import Edit, map_entries
from cabida.wire.responses.request import CALLS, RESULTS
from cabida.wire.signatures import split_id


def rewrite_call_ids(pattern: str | None) -> Transform:
    """An id that does not match, or that an earlier call had, becomes nine characters of a hash.

    With no pattern an id only loses the signature that we put in it.
    """
    fits = re.compile(pattern or "").fullmatch

    def edit(body: Json, target: Target) -> Edit | None:
        seen: Counter[str] = Counter()
        unanswered: defaultdict[str, deque[str]] = defaultdict(deque)

        def call(node: Json, key: str) -> Json:
            given = node.get(key) or ""
            bare = new = split_id(given)[0]
            if pattern and (seen[bare] or not fits(bare)):
                new = xxh3_64_hexdigest(f"{seen[bare]} {bare}".encode())[:9]
            seen[bare] += 1
            unanswered[given].append(new)
            return node if new == given else node | {key: new}

        def result(node: Json, key: str) -> Json:
            given = node.get(key) or ""
            new = unanswered[given].popleft() if unanswered[given] else split_id(given)[0]
            return node if new == given else node | {key: new}

        def block(node: Json) -> Json:
            if node.get("type") == "tool_use":
                return call(node, "id")
            return result(node, "tool_use_id") if node.get("type") == "tool_result" else node

        def entry(node: Json) -> Json:
            if node.get("tool_calls"):
                return node | {"tool_calls": [call(given, "id") for given in node["tool_calls"]]}
            if node.get("role") == "tool":
                return result(node, "tool_call_id")
            if node.get("type") in (*CALLS, *RESULTS):
                return (call if node["type"] in CALLS else result)(node, "call_id")
            if target.api == "messages" and isinstance(node["content"], list):
                return node | {"content": [block(inner) for inner in node["content"]]}
            return node

        return map_entries(body, entry, Change("messages", "rewrote call ids"))

    return edit
