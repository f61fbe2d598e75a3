"""Tool definitions and output schemas, written out as each provider shows them to its model."""

import json
from typing import Any, NamedTuple

from cabida.core.conversation import Json, OutputFormat, Tool

_MAX_DEPTH = 48
_MAX_EXPANSION = 32  # Times the size of the schema itself.
_PLAIN_TYPES = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean"}
_BESIDE_A_REFERENCE = {"$ref", "$defs", "definitions", "description", "title", "default", "type"}
_STRUCTURE = {"properties", "required", "items", "enum", "const", "anyOf", "oneOf", "allOf"}
_UNDERSTOOD = _BESIDE_A_REFERENCE | _STRUCTURE


class RenderedText(NamedTuple):
    text: str
    maybe_shown: str = ""
    """Text that the provider may also show. It counts towards the upper bound only."""
    strings: tuple[str, ...] = ()
    """More that is shown, each tokenized alone."""
    otherwise: str = ""
    """What it may show in place of all that, which the bound must cover too."""


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def resolve(root: Json, reference: str) -> Any:
    """Follow a pointer within a schema. Nothing is ever fetched."""
    node: Any = root if reference.startswith("#/") else None
    for step in reference.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        node = node.get(key) if isinstance(node, dict) else None
    return node


def tool_as_json(tool: Tool) -> RenderedText:
    definition = {"description": tool.description or "", "name": tool.name}
    return RenderedText(
        json.dumps({**definition, "parameters": tool.parameters}, ensure_ascii=False)
    )


def schema_as_json(output: OutputFormat) -> RenderedText:
    return RenderedText(
        f"{output.description or ''}{json.dumps(output.schema, ensure_ascii=False)}"
    )


def schema_as_constraint(output: OutputFormat) -> RenderedText:
    """Put the schema in the bound only. Gemini's usage omits it, though its guide counts it."""
    return RenderedText("", schema_as_json(output).text)


def tool_as_typescript(tool: Tool) -> RenderedText:
    return _TypeScript(tool, annotated=True).write()


def tool_as_bare_typescript(tool: Tool) -> RenderedText:
    """Render a tool as GPT-3.5 and GPT-4 see it: nested objects indented, and undescribed."""
    return _TypeScript(tool, annotated=False).write()


def schema_as_response_format(output: OutputFormat) -> RenderedText:
    comment = _write_comment(output.description)
    dropped: list[object] = []
    shown = compact(_drop_enforced(output.schema, dropped))
    heading = f"# Response Formats\n\n## {output.name or ''}\n\n"
    return RenderedText(f"{heading}{comment}{shown}", compact(dropped) if dropped else "")


def _drop_enforced(node: Any, dropped: list[object]) -> Any:
    """Remove the two keywords that OpenAI enforces while decoding and does not show."""
    if isinstance(node, list):
        return [_drop_enforced(child, dropped) for child in node]
    if not isinstance(node, dict):
        return node
    shown = {}
    for key, value in node.items():
        if key in ("required", "additionalProperties") and not isinstance(value, dict):
            dropped.append({key: value})
        else:
            shown[key] = _drop_enforced(value, dropped)
    return shown


def _write_comment(text: object) -> str:
    lines = map(str.strip, str(text or "").split("\n"))
    return "".join(f"// {line}\n" for line in lines if line)


class _TypeScript:
    """One function of OpenAI's `namespace functions`, with references expanded in place.

    A reference that is recursive, too deep or past the budget is left as a name, and the whole
    schema then joins the doubtful text, so that nothing in it goes uncounted.
    """

    def __init__(self, tool: Tool, *, annotated: bool) -> None:
        self._tool = tool
        self._root = tool.parameters or {}
        self._annotated = annotated
        self._maybe_shown: list[str] = []
        self._expanding: list[str] = []
        self._budget = _MAX_EXPANSION * len(compact(self._root))
        self._cut_short = False

    def write(self) -> RenderedText:
        argument = self._write_type(self._root, 0, 0)
        signature = "()" if argument in ("object", "any") else f"(_: {argument})"
        if self._cut_short:
            self._maybe_shown.append(compact(self._root))
        comment = _write_comment(self._tool.description) + self._write_remarks(self._root, indent=1)
        # It opens with the end of the one before, as the tokens do, so that the counts add up.
        text = f";\n\n{comment}type {self._tool.name} = {signature} => any"
        return RenderedText(text, "\n".join(self._maybe_shown))

    def _write_type(self, node: Any, indent: int, depth: int) -> str:
        if not isinstance(node, dict):
            return "any"
        if depth > _MAX_DEPTH:
            self._cut_short = True
            return "any"
        self._note_uncertain_keywords(node)
        if isinstance(reference := node.get("$ref"), str):
            self._cut_short |= bool(node.keys() - _BESIDE_A_REFERENCE)
            return self._expand(reference, indent, depth)
        if "const" in node:
            return compact(node["const"])
        if isinstance(node.get("enum"), list):
            return " | ".join(map(compact, node["enum"]))
        members = [self._write_own_type(node, indent, depth)]
        for keyword in ("anyOf", "oneOf", "allOf"):
            if isinstance(options := node.get(keyword), list):
                members += (self._write_option(option, indent, depth + 1) for option in options)
        return " | ".join(filter(None, members)) or "any"

    def _write_option(self, node: Any, indent: int, depth: int) -> str:
        return self._write_remarks(node, indent) + self._write_type(node, indent, depth)

    def _write_own_type(self, node: Json, indent: int, depth: int) -> str:
        declared = node.get("type")
        kinds = dict.fromkeys(map(str, declared if isinstance(declared, list) else [declared]))
        written = [
            _PLAIN_TYPES.get(kind, kind) for kind in kinds if kind in (*_PLAIN_TYPES, "null")
        ]
        if isinstance(node.get("properties"), dict) and node["properties"]:
            written.append(self._write_object(node, indent, depth))
        elif "object" in kinds:
            written.append("object")
        if "array" in kinds or "items" in node:
            items = node.get("items")
            items = {"anyOf": items} if isinstance(items, list) else items
            written.append(f"{self._write_option(items, indent, depth + 1)}[]")
        return " | ".join(written)

    def _write_object(self, node: Json, indent: int, depth: int) -> str:
        listed = node.get("required")
        required = set(map(str, listed)) if isinstance(listed, list) else set()
        margin = "" if self._annotated else "  " * indent
        lines = []
        for name, child in node["properties"].items():
            remarks = self._write_remarks(child, indent)
            kind = self._write_type(child, indent + 1, depth + 1)
            line = f"{remarks}{margin}{name}{'' if name in required else '?'}: {kind},"
            if self._annotated and isinstance(child, dict) and "default" in child:
                line += f" // default: {compact(child['default'])}"
            lines.append(line)
        body = "\n".join(lines)
        if self._annotated and "// " not in body:
            return "{ " + " ".join(lines).removesuffix(",") + " }"
        return "{\n" + body + "\n}"

    def _write_remarks(self, node: Any, indent: int) -> str:
        comment = _write_comment(node.get("description")) if isinstance(node, dict) else ""
        if comment and indent and not self._annotated:
            self._maybe_shown.append(comment)
            return ""
        return comment

    def _note_uncertain_keywords(self, node: Json) -> None:
        for keyword, value in node.items():
            closed = keyword == "additionalProperties" and isinstance(value, bool)
            if keyword == "title" or (keyword == "default" and not self._annotated):
                self._maybe_shown.append(_write_comment(value))
            elif keyword not in _UNDERSTOOD and not closed:
                self._maybe_shown.append(f"// {keyword}: {compact(value)}")
                # A definition that is reached only from here would otherwise go uncounted.
                self._cut_short |= '"$ref"' in self._maybe_shown[-1]

    def _expand(self, reference: str, indent: int, depth: int) -> str:
        name = reference.rpartition("/")[2]
        target = resolve(self._root, reference) if self._budget > 0 else None
        if target is None or reference in self._expanding:
            self._cut_short = True
            return name
        self._budget -= len(compact(target))
        self._expanding.append(reference)
        written = self._write_option(target, indent, depth + 1)
        self._expanding.pop()
        return written
