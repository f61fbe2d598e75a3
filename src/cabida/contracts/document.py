"""Finds the YAML in a contract's text, and reads the Markdown that may follow it."""

import re
from dataclasses import dataclass

from cabida.contracts.nodes import ContractError
from cabida.contracts.terms import Source

_FRONT_MATTER = re.compile(r"\A\ufeff?\s*---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.S | re.M)
# YAML never has a backtick in the first column, so a fence there means Markdown.
_FENCE = re.compile(r"(?:^|\A\ufeff)(```+|~~~+)[ \t]*(?:ya?ml)?[ \t]*\r?\n", re.M | re.I)
_HEADING = re.compile(r"(#{1,6})\s+(.*)")
_SOURCES_HEADING = re.compile(r"\W*(official\s+)?sources?\b", re.I)
_LINK = re.compile(r"\]\(<?([^)\s>]+)|(https?://[^\s<>`|]*[^\s<>`|.,;:)])")
_COMMENT = re.compile(r"<!--.*?-->", re.S)


@dataclass(frozen=True)
class Document:
    yaml: str
    """With all that precedes it blanked out, so that its lines and offsets are the file's."""
    prose: str = ""
    start: int = 0


def split_document(text: str) -> Document:
    if found := _FRONT_MATTER.match(text):
        start, end, after = found.start(1), found.end(1), found.end()
    elif found := _FENCE.search(text):
        closing = re.compile(rf"^{found[1]}[ \t]*\r?$", re.M).search(text, found.end())
        if closing is None:
            line = text.count("\n", 0, found.start()) + 1
            raise ContractError(line, f"the YAML block is never closed with {found[1]}.")
        start, end, after = found.end(), closing.start(), closing.end()
    else:
        return Document(text)
    return Document(re.sub(r"[^\r\n]", " ", text[:start]) + text[start:end], text[after:], start)


def read_prose(prose: str) -> tuple[str, list[Source]]:
    """Split Markdown into the model's instructions and the links under a Sources heading."""
    instructions: list[str] = []
    links: list[str] = []
    sources_level = 0
    for line in _COMMENT.sub("", prose).splitlines():
        heading = _HEADING.match(line)
        if heading and (not sources_level or len(heading[1]) <= sources_level):
            sources_level = len(heading[1]) if _SOURCES_HEADING.match(heading[2]) else 0
        if sources_level:
            links += [target or bare for target, bare in _LINK.findall(line)]
        else:
            instructions.append(line.rstrip())
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(instructions)).strip()
    return text, [make_source(link) for link in dict.fromkeys(links)]


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def make_source(location: str, name: str | None = None) -> Source:
    if is_url(location):
        return Source(name=name or location, url=location)
    return Source(name=name or location, path=location)
