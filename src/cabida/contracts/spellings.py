"""Limits as people type them: a list parted by commas, and a pattern from another language."""

import re

from ruamel.yaml.nodes import Node, ScalarNode

import cabida.contracts.nodes as nodes

_JAVASCRIPT = re.compile(r"/((?:\\.|\[(?:\\.|[^\]\\])*+\]|[^/\\])++)/([dgimsuvy]*)")
_WRAPPED = re.compile(r"""[“‘„].*[”’“]|r".+"|r'.+'|(new RegExp|re\.compile)\(.*""")
_DOUBLED = re.compile(r"(?<!\\)\\\\(?:[bdswBDSW](?![a-z])|[pP]\{)")


def split_list(node: Node) -> list[Node]:
    """A list's items. Text in its place is parted at commas, semicolons, bars or lines."""
    if not isinstance(node, ScalarNode) or _JAVASCRIPT.fullmatch(node.value):
        return nodes.one_or_many(node)
    # The comma of 1,000 parts nothing.
    parts = re.split(r"[;|\n\t，、]|,(?!\d)|(?<!\d),", node.value)
    if (
        len(items := [part.strip() for part in parts if part.strip()]) < 2
        and "\n" not in node.value
    ):
        return [node]
    return [ScalarNode("tag:yaml.org,2002:str", item, node.start_mark) for item in items]


def read_names(node: Node) -> tuple[str, ...]:
    return tuple(nodes.read_text(item) for item in split_list(node))


def read_phrases(node: Node) -> tuple[str, ...]:
    for item in split_list(node):
        phrase = nodes.read_text(item).strip()
        if _JAVASCRIPT.fullmatch(phrase) or re.search(
            r"\\b|^\*?\w[\w ]+\*$|^\*\w+$|\w\.\*", phrase
        ):
            wanted = "plain words (wildcards and regular expressions need forbidden_pattern)"
            raise nodes.expected_error(item, wanted)
        if not phrase or re.fullmatch(r"[“‘„].*[”’“]|\[(['\"]).*|.*['\"]\]", phrase):
            raise nodes.expected_error(item, "words, bare or in one pair of straight quotes")
    return read_names(node)


def read_characters(node: Node) -> tuple[str, ...]:
    """Text that stands for a list of characters: `$^`, or `$, ^`."""
    text = nodes.read_text(node)
    if re.fullmatch(r"\S(,? \S)+|\S(,\S){2,}", text):
        return tuple(re.findall(r"(\S)(?:, ?| |$)", text))
    if re.fullmatch(r"/\[.+\]/[a-z]*|\[?([^\W_]-[^\W_])+\]?|(\\[nrtdsw])+|null", text):
        wanted = "the characters themselves (ranges and escapes need forbidden_pattern)"
        raise nodes.expected_error(node, wanted)
    return tuple(text)


def read_pattern(node: Node, *, forbids: bool) -> str:
    """`/a/` may be JavaScript or a path. It is read in the way that lets less through."""
    pattern = nodes.read_escaped_pattern(node)
    if _WRAPPED.fullmatch(pattern):
        raise nodes.expected_error(node, "the pattern alone, in straight single quotes")
    if _DOUBLED.search(pattern):
        raise nodes.error_at(node, "outside double quotes, write each backslash once, as in '\\d'.")
    if found := _JAVASCRIPT.fullmatch(pattern):
        body, flags = found.groups()
        path = re.fullmatch(r"[\w.-]+", body) and not flags
        if len(set(flags)) == len(flags) and (forbids or not path):
            inline = "".join(flag for flag in flags if flag in "ims")
            return f"(?{inline}){body}" if inline else body
    return pattern
