"""Tools, calls and results in the three ways that Gemini's reported usage is found to count them.

Vertex AI, and the Gemini API up to 2.0, count only the strings in them. From 2.5 the Gemini API
counts a prompt: Python for 2.5, and for 3 the notation that Gemma's own chat template has.
"""

import json
from collections.abc import Iterator
from typing import Any

from cabida.core.conversation import Json, Tool
from cabida.counting.hosted.notation import Written, compact, resolve

_MARK = "0"
"""Stands for a control token, since Gemma never joins a digit to its neighbours."""
_MOST_RECURSIONS = 5
_MOST_EXPANSION = 16  # Times the size of the schema itself.
_DEEPEST = 48
_PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_SHOWN = {"description", "enum", "nullable", "required", "type"}
_UNSHOWN = {"$defs", "definitions", "$schema", "additionalProperties"}
_NESTED = {"properties", "items", "anyOf", "oneOf", "allOf"}


class _Schema:
    """A tool's parameters, with references expanded and only the keywords that are shown."""

    def __init__(self, tool: Tool) -> None:
        self._whole = tool.parameters or {}
        self._budget = _MOST_EXPANSION * len(compact(self._whole))
        self._doubts: list[str] = []
        self._cut_short = False
        self.root = self._node(self._whole, (), 0)
        self.doubtful = " ".join([*self._doubts, compact(self._whole) * self._cut_short]).strip()

    def _node(self, node: Any, within: tuple[str, ...], depth: int) -> Json:
        if not isinstance(node, dict):
            return {}
        if depth > _DEEPEST:
            self._cut_short = True
            return {}
        if isinstance(reference := node.get("$ref"), str):
            target = resolve(self._whole, reference) if self._budget > 0 else None
            if not isinstance(target, dict) or within.count(reference) >= _MOST_RECURSIONS:
                self._cut_short = True
                return {"type": "object"}
            self._budget -= len(compact(target))
            beside = {key: value for key, value in node.items() if key != "$ref"}
            return self._node(target | beside, (*within, reference), depth + 1)
        shown: Json = {key: node[key] for key in node.keys() & _SHOWN}
        if isinstance(node.get("properties"), dict) and node["properties"]:
            fields = node["properties"].items()
            shown["properties"] = {
                name: self._node(child, within, depth + 1) for name, child in fields
            }
        if "items" in node:
            items = {"anyOf": node["items"]} if isinstance(node["items"], list) else node["items"]
            shown["items"] = self._node(items, within, depth + 1)
        for keyword in ("anyOf", "oneOf", "allOf"):
            if isinstance(node.get(keyword), list):
                options = [self._node(option, within, depth + 1) for option in node[keyword]]
                shown["anyOf"] = [*shown.get("anyOf", ()), *options]
        for key, value in node.items():
            extra = key == "additionalProperties" and isinstance(value, dict)
            if extra or key not in _SHOWN | _UNSHOWN | _NESTED:
                self._doubts.append(f"{key}: {compact(value)}")
                self._cut_short |= '"$ref"' in self._doubts[-1]
        return shown


def tool_as_gemma(tool: Tool) -> Written:
    schema = _Schema(tool)
    declared: Json = {"description": tool.description} if tool.description else {}
    declared["parameters"] = _capitalised(schema.root)
    return Written(f"{_MARK}declaration:{tool.name}{_gemma(declared)}{_MARK}", schema.doubtful)


def _capitalised(node: Any) -> Any:
    if isinstance(node, dict):
        return {
            key: value.upper() if key == "type" and isinstance(value, str) else _capitalised(value)
            for key, value in node.items()
        }
    return [_capitalised(child) for child in node] if isinstance(node, list) else node


def _gemma(value: Any) -> str:
    if isinstance(value, str):
        return f"{_MARK}{value}{_MARK}"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_gemma(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_gemma, value)) + "]"
    return compact(value)


def tool_as_python(tool: Tool) -> Written:
    schema, classes = _Schema(tool), list[str]()
    fields, notes = _fields(schema.root, _class_name(tool.name), classes)
    arguments = "".join(f"    {field},\n" for field in fields)
    docstring = f'  """{tool.description or ""}\n\n  Args:\n{notes}  """\n'
    function = f"def {tool.name}(\n{arguments}) -> dict:\n{docstring}"
    doubtful = f"{schema.root.get('description', '')} {schema.doubtful}".strip()
    return Written("".join(classes) + function, doubtful)


def _class_name(name: str) -> str:
    return name.title().replace("_", "")


def _fields(node: Json, owner: str, classes: list[str]) -> tuple[list[str], str]:
    listed = node.get("required")
    required = set(map(str, listed)) if isinstance(listed, list) else set()
    fields, notes = [], []
    for name, child in node.get("properties", {}).items():
        kind = _python_type(child, owner + _class_name(name), classes)
        if name not in required:
            kind = f"{kind.removesuffix(' | None')} | None = None"
        fields.append(f"{name}: {kind}")
        notes.append(f"    {name}: {_description(child)}\n")
    return fields, "".join(notes)


def _description(node: Json) -> str:
    """With those of its items and options, unless they have classes to hold them."""
    inner = [*node.get("anyOf", ()), *([node["items"]] if "items" in node else ())]
    more = (_description(child) for child in inner if "properties" not in child)
    return " ".join(filter(None, (str(node.get("description", "")), *more)))


def _python_type(node: Json, name: str, classes: list[str]) -> str:
    if "enum" in node:
        return f"Literal{node['enum']!r}"
    if "anyOf" in node and "properties" not in node:
        return " | ".join(_python_type(option, name, classes) for option in node["anyOf"])
    if "items" in node:
        return f"list[{_python_type(node['items'], name, classes)}]"
    if "properties" not in node:
        kind = str(node.get("type"))
        return "None" if kind == "null" else _PYTHON_TYPES.get(kind, "dict")
    fields, notes = _fields(node, name, classes)
    docstring = f'  """{node.get("description", "")}\n\n  Attributes:\n{notes}  """\n'
    body = "".join(f"  {field}\n" for field in fields)
    classes.append(f"@dataclasses.dataclass(kw_only=True)\nclass {name}:\n{docstring}{body}\n\n")
    return name


def tool_as_strings(tool: Tool) -> Written:
    """The bound is for the prompt, in case a newer model's usage counts that."""
    prompt = tool_as_gemma(tool)
    strings = (tool.name, tool.description or "", *_schema_strings(_Schema(tool).root))
    return Written("", prompt.doubtful, strings, prompt.text)


def tool_as_heading(tool: Tool) -> Written:
    """Up to 2.0, the Gemini API's usage leaves out parameters that are given as JSON Schema."""
    return tool_as_strings(tool)._replace(strings=(tool.name, tool.description or ""))


def _schema_strings(node: Json) -> Iterator[str]:
    for key in ("type", "description", "enum", "required"):
        yield from _strings(node.get(key))
    yield from node.get("properties", ())
    children = [*node.get("properties", {}).values(), *node.get("anyOf", ())]
    for child in [*children, node["items"]] if "items" in node else children:
        yield from _schema_strings(child)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from value
        yield from _strings(list(value.values()))
    elif isinstance(value, list):
        for child in value:
            yield from _strings(child)


def payload_as_gemma(text: str) -> Written:
    """A call's arguments or a result. The bound is for an endpoint that leaves JSON as text."""
    return Written(_gemma(_as_object(text)), otherwise=text)


def payload_as_strings(text: str) -> Written:
    value = _as_object(text)
    return Written("", strings=tuple(_strings(value)), otherwise=_gemma(value))


def _as_object(text: str) -> Json:
    try:
        value = json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"result": text}
