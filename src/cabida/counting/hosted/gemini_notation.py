"""Tools, calls and results in the three ways that Gemini's reported usage is found to count them.

Vertex AI, and the Gemini API up to 2.0, count only the strings in them. From 2.5 the Gemini API
counts a prompt: Python for 2.5, and for 3 the notation that Gemma's own chat template has.
"""

import json
from collections.abc import Iterator
from typing import Any

from cabida.core.conversation import Json, Tool
from cabida.counting.hosted.notation import RenderedText, compact, resolve

_MARK = "0"
"""Stands for a control token, since Gemma never joins a digit to its neighbours."""
_MAX_RECURSIONS = 5
_MAX_EXPANSION = 16  # Times the size of the schema itself.
_MAX_DEPTH = 48
_PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_SHOWN = {"description", "enum", "nullable", "required", "type"}
_UNSHOWN = {"$defs", "definitions", "$schema", "additionalProperties"}
_NESTED = {"properties", "items", "anyOf", "oneOf", "allOf"}


class _GeminiSchema:
    """A tool's parameters, with references expanded and only the keywords that are shown."""

    def __init__(self, tool: Tool) -> None:
        self._parameters = tool.parameters or {}
        self._budget = _MAX_EXPANSION * len(compact(self._parameters))
        self._maybe_shown: list[str] = []
        self._cut_short = False
        self.root = self._expand(self._parameters, (), 0)
        self.maybe_shown = " ".join(
            [*self._maybe_shown, compact(self._parameters) * self._cut_short]
        ).strip()

    def _expand(self, node: Any, within: tuple[str, ...], depth: int) -> Json:
        if not isinstance(node, dict):
            return {}
        if depth > _MAX_DEPTH:
            self._cut_short = True
            return {}
        if isinstance(reference := node.get("$ref"), str):
            target = resolve(self._parameters, reference) if self._budget > 0 else None
            if not isinstance(target, dict) or within.count(reference) >= _MAX_RECURSIONS:
                self._cut_short = True
                return {"type": "object"}
            self._budget -= len(compact(target))
            beside = {key: value for key, value in node.items() if key != "$ref"}
            return self._expand(target | beside, (*within, reference), depth + 1)
        shown: Json = {key: node[key] for key in node.keys() & _SHOWN}
        if isinstance(node.get("properties"), dict) and node["properties"]:
            fields = node["properties"].items()
            shown["properties"] = {
                name: self._expand(child, within, depth + 1) for name, child in fields
            }
        if "items" in node:
            items = {"anyOf": node["items"]} if isinstance(node["items"], list) else node["items"]
            shown["items"] = self._expand(items, within, depth + 1)
        for keyword in ("anyOf", "oneOf", "allOf"):
            if isinstance(node.get(keyword), list):
                options = [self._expand(option, within, depth + 1) for option in node[keyword]]
                shown["anyOf"] = [*shown.get("anyOf", ()), *options]
        for key, value in node.items():
            extra = key == "additionalProperties" and isinstance(value, dict)
            if extra or key not in _SHOWN | _UNSHOWN | _NESTED:
                self._maybe_shown.append(f"{key}: {compact(value)}")
                self._cut_short |= '"$ref"' in self._maybe_shown[-1]
        return shown


def tool_as_gemma(tool: Tool) -> RenderedText:
    schema = _GeminiSchema(tool)
    declared: Json = {"description": tool.description} if tool.description else {}
    declared["parameters"] = _capitalise_types(schema.root)
    return RenderedText(
        f"{_MARK}declaration:{tool.name}{_write_gemma(declared)}{_MARK}", schema.maybe_shown
    )


def _capitalise_types(node: Any) -> Any:
    if isinstance(node, dict):
        return {
            key: value.upper()
            if key == "type" and isinstance(value, str)
            else _capitalise_types(value)
            for key, value in node.items()
        }
    return [_capitalise_types(child) for child in node] if isinstance(node, list) else node


def _write_gemma(value: Any) -> str:
    if isinstance(value, str):
        return f"{_MARK}{value}{_MARK}"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_write_gemma(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_write_gemma, value)) + "]"
    return compact(value)


def tool_as_python(tool: Tool) -> RenderedText:
    schema = _GeminiSchema(tool)
    classes = list[str]()
    fields, notes = _write_fields(schema.root, _make_class_name(tool.name), classes)
    arguments = "".join(f"    {field},\n" for field in fields)
    docstring = f'  """{tool.description or ""}\n\n  Args:\n{notes}  """\n'
    function = f"def {tool.name}(\n{arguments}) -> dict:\n{docstring}"
    maybe_shown = f"{schema.root.get('description', '')} {schema.maybe_shown}".strip()
    return RenderedText("".join(classes) + function, maybe_shown)


def _make_class_name(name: str) -> str:
    return name.title().replace("_", "")


def _write_fields(node: Json, owner: str, classes: list[str]) -> tuple[list[str], str]:
    listed = node.get("required")
    required = set(map(str, listed)) if isinstance(listed, list) else set()
    fields = []
    notes = []
    for name, child in node.get("properties", {}).items():
        kind = _write_python_type(child, owner + _make_class_name(name), classes)
        if name not in required:
            kind = f"{kind.removesuffix(' | None')} | None = None"
        fields.append(f"{name}: {kind}")
        notes.append(f"    {name}: {_gather_description(child)}\n")
    return fields, "".join(notes)


def _gather_description(node: Json) -> str:
    """Join a node's description with those of its items and options that have no class."""
    inner = [*node.get("anyOf", ()), *([node["items"]] if "items" in node else ())]
    more = (_gather_description(child) for child in inner if "properties" not in child)
    return " ".join(filter(None, (str(node.get("description", "")), *more)))


def _write_python_type(node: Json, name: str, classes: list[str]) -> str:
    if "enum" in node:
        return f"Literal{node['enum']!r}"
    if "anyOf" in node and "properties" not in node:
        return " | ".join(_write_python_type(option, name, classes) for option in node["anyOf"])
    if "items" in node:
        return f"list[{_write_python_type(node['items'], name, classes)}]"
    if "properties" not in node:
        kind = str(node.get("type"))
        return "None" if kind == "null" else _PYTHON_TYPES.get(kind, "dict")
    fields, notes = _write_fields(node, name, classes)
    docstring = f'  """{node.get("description", "")}\n\n  Attributes:\n{notes}  """\n'
    body = "".join(f"  {field}\n" for field in fields)
    classes.append(f"@dataclasses.dataclass(kw_only=True)\nclass {name}:\n{docstring}{body}\n\n")
    return name


def tool_as_strings(tool: Tool) -> RenderedText:
    """Render only a tool's strings. The bound covers the full prompt, for newer models."""
    prompt = tool_as_gemma(tool)
    strings = (tool.name, tool.description or "", *_list_schema_strings(_GeminiSchema(tool).root))
    return RenderedText("", prompt.maybe_shown, strings, prompt.text)


def tool_as_heading(tool: Tool) -> RenderedText:
    """Render a tool's name and description, which is all that the Gemini API to 2.0 counts."""
    return tool_as_strings(tool)._replace(strings=(tool.name, tool.description or ""))


def _list_schema_strings(node: Json) -> Iterator[str]:
    for key in ("type", "description", "enum", "required"):
        yield from _list_strings(node.get(key))
    yield from node.get("properties", ())
    children = [*node.get("properties", {}).values(), *node.get("anyOf", ())]
    for child in [*children, node["items"]] if "items" in node else children:
        yield from _list_schema_strings(child)


def _list_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from value
        yield from _list_strings(list(value.values()))
    elif isinstance(value, list):
        for child in value:
            yield from _list_strings(child)


def payload_as_gemma(text: str) -> RenderedText:
    """Render a call's arguments or a result. The bound covers endpoints that leave it as JSON."""
    return RenderedText(_write_gemma(_parse_object(text)), otherwise=text)


def payload_as_strings(text: str) -> RenderedText:
    value = _parse_object(text)
    return RenderedText("", strings=tuple(_list_strings(value)), otherwise=_write_gemma(value))


def _parse_object(text: str) -> Json:
    try:
        value = json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"result": text}
