"""What providers refuse of a tool's definition. None of these refusals is recorded."""

import re

from jsonschema import Draft202012Validator, SchemaError

PLAIN_NAME = "^[a-zA-Z0-9_-]{1,64}$"
UNIONS = {"oneOf", "anyOf", "allOf"}


def functions_of(body):
    tools = (tool.get("function", tool) for tool in body.get("tools") or ())
    return [each for tool in tools for each in tool.get("tools", [tool]) if "name" in each]


def schemas_of(body):
    schemas = (tool.get("parameters", tool.get("input_schema")) for tool in functions_of(body))
    return [schema for schema in schemas if schema is not None]


def refused_name(body, pattern):
    """Among the definitions, the calls in the history and the choice."""
    named = functions_of(body) + functions_of({"tools": _calls_and_choice(body)})
    return next((each["name"] for each in named if not re.fullmatch(pattern, each["name"])), None)


def schema_error(schema, draft=Draft202012Validator, *, patterns=False):
    try:
        draft.check_schema(schema, format_checker=draft.FORMAT_CHECKER if patterns else None)
    except SchemaError as error:
        return error.message
    return None


def parts_of(schema):
    if isinstance(schema, list):
        for each in schema:
            yield from parts_of(each)
    elif isinstance(schema, dict):
        yield schema
        for key in ("properties", "$defs", "definitions"):
            yield from parts_of(list(schema.get(key, {}).values()))
        for key in ("items", "prefixItems", "additionalProperties", *UNIONS):
            yield from parts_of(schema.get(key))


def lacks_items(schema):
    return any(part.get("type") == "array" and "items" not in part for part in parts_of(schema))


def _calls_and_choice(body):
    found = [body.get("tool_choice")]
    for entry in body.get("messages") or body["input"]:
        if isinstance(entry, dict):
            blocks = entry["content"] if isinstance(entry.get("content"), list) else []
            found += entry.get("tool_calls") or ()
            found += (b for b in (entry, *blocks) if b.get("type") in ("tool_use", "function_call"))
    return [each for each in found if isinstance(each, dict)]
