"""Give tools and their arguments names that a provider takes, and give the caller its own back."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace
from xxhash import xxh32_hexdigest

from cabida.core.change import Change, list_names
from cabida.core.conversation import Alias, Json, Message, Request, ToolCall
from cabida.core.errors import InvalidRequest
from cabida.core.reply import Reply
from cabida.jsonio import dumps, loads
from cabida.wire.codecs import CODECS
from cabida.wire.derivation import derive
from cabida.wire.tool_fields import find_definitions, find_mentions, schema_key

MAX_ALIAS_LENGTH = 64
_NAME_FIELDS = ("name", "namespace", "tool_name")


def choose_aliases(names: Collection[str], patterns: Sequence[str]) -> dict[str, str]:
    """Give each name that some pattern refuses one that all providers take, and no other has."""
    refused = sorted({n for n in names for pattern in patterns if not re.fullmatch(pattern, n)})
    plain = {n: re.sub(r"^(?![A-Za-z_])(?=[0-9-]|$)|[^A-Za-z0-9_-]", "_", n) for n in refused}
    taken, aliases = Counter([*names, *plain.values()]), {}
    for name, alias in plain.items():
        if len(alias) > MAX_ALIAS_LENGTH or taken[alias] > 1:
            # The end of a long name is the tool's own, and the start its server's.
            stem = alias if len(alias) < 56 else f"{alias[:20]}_{alias[-34:]}"
            digests = (xxh32_hexdigest(name.encode(), seed) for seed in range(len(taken) + 1))
            alias = next(new for digest in digests if (new := f"{stem}_{digest}") not in taken)
            taken[alias] = 1
        aliases[name] = alias
    return aliases


def alias_tools(request: Request, names: Sequence[str], argument_names: Sequence[str]) -> Request:
    """Rename what these patterns refuse, in the definitions, the history and the choice."""
    # Only the first of several choices is read, so the others' names could not be restored.
    if not names or request.conversation.choices > 1:
        return request
    body, key = request.body, schema_key(request.api)
    definitions = list(find_definitions(body))
    nodes = (*definitions, *find_mentions(body))
    used = {name for node in nodes for f in _NAME_FIELDS if type(name := node.get(f)) is str}
    aliases = choose_aliases(used, names)
    arguments = {
        tool["name"]: renamed
        for tool in (definitions if argument_names else ())
        if (renamed := choose_aliases(_list_arguments(tool.get(key)), argument_names))
    }
    if not (aliases or arguments):
        return request
    changes = [Change("tools", f"renamed the {list_names('tool', list(aliases))}")] * bool(aliases)
    if arguments:
        detail = f"renamed arguments of the {list_names('tool', list(arguments))}"
        changes.append(Change("tools", detail))
    sent = derive(request, _rename(body, key, aliases, arguments), changes)
    # These are by the names that calls are read under, which join a namespace's to a tool's.
    offers = (CODECS[request.api].offered_tools(each).tools for each in (request, sent))
    back = {alias: Alias(name) for name, alias in aliases.items()}
    for (name, tool), alias in zip(next(offers).items(), next(offers), strict=False):
        if name != alias or tool.name in arguments:
            back[alias] = Alias(
                name, {new: old for old, new in arguments.get(tool.name, {}).items()}
            )
    return replace(sent, aliases=back)


def restore_reply(reply: Reply, aliases: Mapping[str, Alias]) -> Reply:
    """The same reply comes back if it calls no tool that was renamed."""
    if not (aliases and any(call.name in aliases for call in reply.calls)):
        return reply
    parts = (_restore_call(p, aliases) if type(p) is ToolCall else p for p in reply.parts)
    return replace(reply, parts=tuple(parts))


def restore_conversation(request: Request) -> Request:
    """Have a request that has been counted read in the caller's names. Its body keeps ours."""
    if not (aliases := request.aliases):
        return request

    def restore(message: Message) -> Message:
        parts = (_restore_call(p, aliases) if type(p) is ToolCall else p for p in message.parts)
        return replace(message, parts=tuple(parts))

    said = request.conversation
    tools = (replace(t, name=aliases[t.name].name) if t.name in aliases else t for t in said.tools)
    said = replace(said, tools=tuple(tools), messages=tuple(map(restore, said.messages)))
    return replace(request, conversation=said)


def _restore_call(call: ToolCall, aliases: Mapping[str, Alias]) -> ToolCall:
    if (alias := aliases.get(call.name)) is None:
        return call
    return replace(
        call, name=alias.name, arguments=_rename_in_text(call.arguments, alias.arguments)
    )


def _rename(
    given: Json, key: str, aliases: Mapping[str, str], arguments: Mapping[str, Mapping[str, str]]
) -> Json:
    body: Json = loads(dumps(given))
    for node in (*find_definitions(body), *find_mentions(body)):
        if renamed := arguments.get(str(node.get("name"))):
            if _list_arguments(schema := node.get(key, {})):
                schema["properties"] = _rename_keys(schema["properties"], renamed)
                if "required" in schema:
                    schema["required"] = [renamed.get(name, name) for name in schema["required"]]
            elif isinstance(node.get("input"), dict):
                node["input"] = _rename_keys(node["input"], renamed)
            elif isinstance(node.get("arguments"), str):
                node["arguments"] = _rename_in_text(node["arguments"], renamed)
        node |= {
            f: aliases[node[f]]
            for f in _NAME_FIELDS
            if type(node.get(f)) is str and node[f] in aliases
        }
    return body


def _list_arguments(schema: object) -> Collection[str]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else ()


def _rename_keys(value: Json, names: Mapping[str, str]) -> Json:
    return {names.get(key, key): member for key, member in value.items()}


def _rename_in_text(arguments: str, names: Mapping[str, str]) -> str:
    with suppress(InvalidRequest):
        if names and isinstance(value := loads(arguments), dict) and value.keys() & names.keys():
            return dumps(_rename_keys(value, names)).decode()
    return arguments
