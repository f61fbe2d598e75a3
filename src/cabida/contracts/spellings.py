"""Limits as people type them: a list parted by commas, and a pattern from another language."""

import re

from ruamel.yaml.nodes import Node, ScalarNode

import cabida.contracts.nodes as nodes

_JAVASCRIPT = re.compile(r"/((?:\\.|\[(?:\\.|[^\]\\])*+\]|[^/\\])++)/([dgimsuvy]*)")
_WRAPPED = re.compile(r"""[“‘„].*[”’“]|r".+"|r'.+'|(new RegExp|re\.compile)\(.*""")
_DOUBLED = re.compile(r"(?<!\\)\\\\(?:[bdswBDSW](?![a-z])|[pP]\{)")
# The comma of 1,000 parts nothing.
_SEPARATOR = re.compile(r"[;|\n\t，、]|,(?!\d)|(?<!\d),")
_BULLET = re.compile(r"^[-–•]\s*")
_CHARACTER_CLASS = re.compile(
    r"(?i)\b(emoji|emoticon|digit|number|letter|punctuation|symbol|special|(white)?space|tab|quote"
    r"|newline|(line)?break|(upper|lower)(case)?|capital|accent|bracket|unicode|ascii|html)s?\b"
)
_LOST_TO_COMMENT = "a # after a space starts a comment; put the value in quotes."


def split_list(node: Node) -> list[Node]:
    """A list's items. Text in its place is parted at commas, semicolons, bars or lines."""
    if re.match(r"#\S", _find_comment(node)) and _SEPARATOR.match(node.value[-1]):
        raise nodes.error_at(node, _LOST_TO_COMMENT)
    if not isinstance(node, ScalarNode) or _JAVASCRIPT.fullmatch(node.value):
        return nodes.one_or_many(node)
    text = "\n".join(_read_lines(node))
    items = [part.strip() for part in _SEPARATOR.split(text) if part.strip()]
    if len(items) < 2 and text == node.value and "\n" not in text:
        return [node]
    return [ScalarNode("tag:yaml.org,2002:str", item, node.start_mark) for item in items]


def _find_comment(node: Node) -> str:
    """The comment that ends an unquoted value, which may have been meant as part of it."""
    if not isinstance(node, ScalarNode) or node.style or not node.value:
        return ""
    rest = nodes.find_source(node)[2].strip()
    return rest if rest.startswith("#") else ""


def _read_lines(node: ScalarNode) -> list[str]:
    """A text's lines as typed, which YAML may have joined, without the dashes of a list."""
    before, typed, _ = nodes.find_source(node)
    if node.style in ("'", '"') or (before.strip() and "\n" not in typed):
        return [node.value]
    # An anchor, a tag and a block's first line are no part of the text.
    typed = re.sub(r"^([&!]\S*\s+)*" + (".*" if node.style else ""), "", typed)
    lines = [line.strip() for line in typed.splitlines() if line.strip()]
    if any(re.match(r"[-–•](?![\d.])", line) for line in lines):
        return [_BULLET.sub("", line) for line in lines]
    unparted = any(not _SEPARATOR.match(line[-1]) for line in lines[:-1])
    if node.style != "|" and unparted and _SEPARATOR.search(" ".join(lines)):
        problem = "a line's end may or may not end an item here; start each item with `- `."
        raise nodes.error_at(node, problem)
    return lines


def read_names(node: Node) -> tuple[str, ...]:
    return tuple(nodes.read_text(item) for item in split_list(node))


def read_phrases(node: Node) -> tuple[str, ...]:
    for item in nodes.one_or_many(node):
        if re.match(r"#1\b", _find_comment(item)):
            raise nodes.error_at(item, _LOST_TO_COMMENT)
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
    if re.match(r"#\W*($|\s#)", _find_comment(node)):
        raise nodes.error_at(node, _LOST_TO_COMMENT)
    if _CHARACTER_CLASS.search(text):
        hint = r"a kind needs forbidden_pattern, such as '\p{Extended_Pictographic}' for emoji"
        raise nodes.expected_error(node, f"the characters themselves ({hint})")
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
