"""Show a tool as a signature. Shown a raw schema, a small model copies its keywords into calls."""

import json
from collections.abc import Iterator

from cabida.core.conversation import Json, Tool
from cabida.toolcalls.flattening import flatten_schema

_NOTES = (
    *("default", "format", "pattern", "minimum", "maximum", "exclusiveMinimum"),
    *("exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems"),
)


def write_signature(tool: Tool) -> str:
    """Write its name and description, and a line for each parameter at any depth."""
    schema = flatten_schema(tool.parameters, ("description", *_NOTES))
    about = f": {tool.description.strip()}" if tool.description else ""
    if schema is None:
        return f"{tool.name}{about}\n  Its arguments' JSON Schema: {_show(tool.parameters)}"
    options = schema.get("anyOf", [schema])
    names = dict.fromkeys(name for option in options for name in option.get("properties", ()))
    return "\n".join([f"{tool.name}({', '.join(names)}){about}", *_list_members(schema, "  ")])


def _list_members(schema: Json, indent: str) -> Iterator[str]:
    forms = [lines for o in schema.get("anyOf", ()) if (lines := list(_list_members(o, indent)))]
    for number, lines in enumerate(forms):
        yield from [f"{indent}{'or' if number else 'either'}:"] * (len(forms) > 1) + lines
    for name, member in schema.get("properties", {}).items():
        need = "required" if name in schema["required"] else "optional"
        notes = [f"{key} {_show(member[key])}" for key in _NOTES if member.get(key) is not None]
        said = member.get("description") or member.get("items", {}).get("description")
        about = f": {said}".rstrip().replace("\n", f"\n{indent}  ") if said else ""
        yield f"{indent}- {name} ({', '.join([_name_type(member), need, *notes])}){about}"
        yield from _list_members(member, indent + "  ")
    for key in ("items", "additionalProperties"):
        if isinstance(inner := schema.get(key), dict):
            yield from _list_members(inner, indent)


def _name_type(schema: Json) -> str:
    if "enum" in schema:
        return " | ".join(map(_show, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(dict.fromkeys(map(_name_type, schema["anyOf"])))
    inner = schema.get("items") or schema.get("additionalProperties")
    if isinstance(inner, dict) and (name := _name_type(inner)) != "any":
        return f"{schema['type']} of {f'({name})' if ' | ' in name else name}"
    return str(schema.get("type", "any"))


def _show(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
