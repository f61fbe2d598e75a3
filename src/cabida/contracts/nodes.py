"""Typed values from YAML nodes. Nodes keep their place, so every complaint has a line."""

import math
import re
from collections.abc import Collection
from datetime import date
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from cabida.contracts.outcome import quote
from cabida.core.errors import suggest
from cabida.yamltext.odd_spaces import find_misplaced_space

MAX_DEPTH = 40
MAX_VALUES = 20_000
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ]\d\d?:\d\d.*)?")


class ContractError(Exception):
    """Something wrong on one line of a contract."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line
        self.problem = problem


def line_number(node: Node) -> int:
    return int(node.start_mark.line) + 1


def find_source(node: Node) -> tuple[str, str, str]:
    """As typed: what precedes the node on its line, the node, and the rest of its last line."""
    text, start, end = node.start_mark.buffer, node.start_mark.pointer, node.end_mark.pointer
    # The buffer ends with a NUL, which is what -1 leaves out on the last line.
    rest = text[end : text.find("\n", end)]
    return text[text.rfind("\n", 0, start) + 1 : start], text[start:end], rest


def error_at(node: Node, problem: str) -> ContractError:
    return ContractError(line_number(node), problem)


def compose(yaml: str) -> Node:
    if pasted := find_misplaced_space(yaml):
        raise ContractError(pasted[0], f"{pasted[1]}.")
    try:
        root: Node | None = YAML(typ="safe", pure=True).compose(yaml)
    except MarkedYAMLError as error:
        raise _syntax_error(error) from None
    except ReaderError as error:
        line = yaml.count("\n", 0, error.position) + 1
        raise ContractError(line, "this is not valid YAML: it holds a control character.") from None
    except RecursionError:
        raise ContractError(1, f"the YAML is nested more than {MAX_DEPTH} deep.") from None
    except (AssertionError, KeyError, OverflowError, ValueError):
        # What the parser raises, with no place, for an unknown %YAML version or a bad \U escape.
        at = re.search(r"(?m)^%YAML|\\U|\Z", yaml)
        line = yaml.count("\n", 0, at.start() if at else 0) + 1
        raise ContractError(line, "this is not valid YAML: an unknown version or escape.") from None
    if root is None:
        raise ContractError(1, "the contract is empty.")
    _refuse_oversized(root)
    return root


def _syntax_error(error: MarkedYAMLError) -> ContractError:
    problem = str(error.problem)
    if "'\\t'" in problem:
        problem = "indent with spaces, not tabs"
    elif "unknown escape" in problem or "escape sequence" in problem:
        problem += "; put a value with a backslash in single quotes"
    elif "cannot start any token" in problem:
        problem += "; put the value in straight quotes"
    line = error.problem_mark.line + 1
    # An unclosed quote or bracket is only noticed later; the line to mend is where it opened.
    if re.search("flow|quoted|simple key", error.context or "") and error.context_mark:
        line = error.context_mark.line + 1
    return ContractError(line, f"this is not valid YAML: {problem}.")


def _refuse_oversized(root: Node) -> None:
    """Limit depth and size, since aliases let a few lines stand for millions of values."""
    pending = [(root, 0)]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise error_at(node, f"the YAML is nested more than {MAX_DEPTH} deep.")
        if isinstance(node, MappingNode):
            pending += [(value, depth + 1) for _, value in node.value]
        elif isinstance(node, SequenceNode):
            pending += [(value, depth + 1) for value in node.value]
    raise error_at(root, f"the contract holds more than {MAX_VALUES} values.")


def _has_tag(node: Node, *tags: str) -> bool:
    return str(node.tag).rpartition(":")[2] in tags


def is_null(node: Node) -> bool:
    return _has_tag(node, "null")


def expected_error(node: Node, wanted: str) -> ContractError:
    if isinstance(node, ScalarNode):
        found = "nothing" if is_null(node) else quote(node.value, 60)
    else:
        found = "a list" if isinstance(node, SequenceNode) else "names and values"
    return error_at(node, f"expected {wanted}, but found {found}.")


def read_entries(node: Node) -> dict[str, tuple[Node, Node]]:
    """A mapping's key and value nodes, by name."""
    if is_null(node):
        return {}
    if not isinstance(node, MappingNode):
        raise expected_error(node, "`name: value` lines (with a space after each colon)")
    merged: dict[str, tuple[Node, Node]] = {}
    own: dict[str, tuple[Node, Node]] = {}
    for key, value in node.value:
        if _has_tag(key, "merge"):
            for base in one_or_many(value):
                merged = read_entries(base) | merged
        elif (name := read_text(key)) in own:
            raise error_at(key, f"{name!r} is already given on line {line_number(own[name][0])}.")
        else:
            own[name] = (key, value)
    return merged | own


def read_settings(node: Node, known: Collection[str]) -> dict[str, Node]:
    """A mapping's value nodes, where only the known names may appear."""
    given = read_entries(node)
    for name, (key, _) in given.items():
        if name not in known:
            hint = suggest(name, known) or f" The keys here are {', '.join(known)}."
            raise error_at(key, f"unknown key {quote(name)}.{hint}")
    return {name: value for name, (_, value) in given.items()}


def one_or_many(node: Node) -> list[Node]:
    return list(node.value) if isinstance(node, SequenceNode) else [node]


def read_text(node: Node) -> str:
    if re.search("[\a\b]", text := _read_any_text(node)):
        raise error_at(node, "between double quotes, \\b and \\a are control characters.")
    return text


def read_escaped_pattern(node: Node) -> str:
    """A regular expression, without what YAML made of its backslashes and its last line."""
    pattern = _read_any_text(node)
    if re.search(r"\x85\{|\u2029[{A-Z]", pattern):
        raise error_at(node, "put a pattern with \\P or \\N in single quotes.")
    if getattr(node, "style", None) in ("|", ">"):
        pattern = pattern.rstrip("\n")
    return re.sub(r"(\[(?:\\.|[^\]\\])*+\]|\\.)|\x08", lambda match: match[1] or r"\b", pattern)


def _read_any_text(node: Node) -> str:
    if not isinstance(node, ScalarNode) or not node.value.strip("\n"):
        raise expected_error(node, "text (in quotes, if it holds punctuation)")
    if re.search("[\ud800-\udfff]", node.value):
        raise error_at(node, "write the character itself, not a surrogate escape.")
    return str(node.value)


def read_texts(node: Node) -> tuple[str, ...]:
    return tuple(read_text(item) for item in one_or_many(node))


def read_word(node: Node, known: Collection[str]) -> str:
    given = read_text(node).strip().lower()
    if given not in known:
        raise expected_error(node, f"one of {', '.join(known)}")
    return given


def read_count(node: Node) -> int:
    if not isinstance(node, ScalarNode) or not re.fullmatch(r"\d[\d_]{0,14}", node.value.strip()):
        raise expected_error(node, "a whole number, zero or more, in plain digits")
    return int(node.value.replace("_", ""))


def read_number(node: Node) -> int | float:
    try:
        value = float(read_text(node))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise expected_error(node, "a number")
    if re.fullmatch(r"-?[1-9]\d{0,2}\.\d00", node.value):
        whole = node.value.replace(".", "")
        raise error_at(node, f"{node.value} could mean {value:g} or {whole}; write one of those.")
    return int(node.value) if re.fullmatch(r"[-+]?\d+", node.value) else value


def read_flag(node: Node) -> bool:
    if not isinstance(node, ScalarNode) or node.value.strip().lower() not in _FLAGS:
        raise expected_error(node, "true or false")
    return _FLAGS[node.value.strip().lower()]


def read_date(node: Node) -> date:
    found = _DATE.fullmatch(read_text(node).strip())
    try:
        if found:
            return date(*map(int, found.groups()))
    except ValueError:
        pass
    raise expected_error(node, "a date written year first, such as 2026-07-11")


def read_json(node: Node) -> Any:
    """The node as JSON data."""
    if isinstance(node, MappingNode):
        return {
            name: read_escaped_pattern(value)
            if name == "pattern" and _has_tag(value, "str") and value.value
            else read_json(value)
            for name, (_, value) in read_entries(node).items()
        }
    if isinstance(node, SequenceNode):
        return [read_json(item) for item in node.value]
    if _has_tag(node, "int", "float"):
        return read_number(node)
    if _has_tag(node, "bool"):
        return read_flag(node)
    return None if is_null(node) else node.value
