"""Compiles dialects into the patterns that find where a call begins and ends."""

import re
from collections.abc import Iterable
from functools import lru_cache

import regex

from cabida.toolcalls.dialects import COMMON, ENVELOPE, WORD, Dialect, Form

PREFIX_CHARS = 3
# Every repetition in a head is bounded, so that what a stream holds back is bounded too.
_GAP = r"\s{0,40}+"
_NAME = r"(?P<name>\w[\w.-]{0,127})"
KEY_PATTERN = r"[\w$@.-][\w$@.:\[\] -]{0,127}?"
TAG_PATTERN = r"\]<\]\w{1,20}\[>\[|<[^<>\s]{1,60}>|\[[A-Z_/ ]{4,40}\]"
_TAG = re.compile(TAG_PATTERN)


def is_tag(markup: str) -> bool:
    """Say whether markup has something that neither prose nor plain JSON would."""
    return "<" in markup or ">" in markup or bool(_TAG.search(markup))


def build_pattern(piece: str) -> str:
    """Match a piece of markup, however it is spaced."""
    return _GAP.join(map(re.escape, piece.split())).replace(WORD, r"[\w.-]{1,128}+")


def match_any(pieces: Iterable[str]) -> str:
    longest_first = sorted(dict.fromkeys(pieces), key=len, reverse=True)
    return f"(?:{'|'.join(map(build_pattern, longest_first)) or '(?!)'})"


def list_prefixes(word: str) -> set[str]:
    return {word[:size] for size in range(1, PREFIX_CHARS + 1)}


class Head:
    """What a call of one form has before its arguments."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.may_begin_with_name = form.syntax != "envelope" or any(
            piece.startswith(WORD) for piece in form.lead
        )
        self.pattern = regex.compile(_build_head(form))


class Grammar:
    """A model's own dialect and the common ones, ready to be matched."""

    def __init__(self, own: Dialect, common: Dialect) -> None:
        forms = dict.fromkeys((*own.forms, *common.forms))
        self.heads = [Head(form) for form in forms]
        self.blocks = (*common.blocks, *own.blocks)
        closers = [piece for form in (*forms, ENVELOPE) for piece in form.closers]
        self.closer = re.compile(match_any(closers))
        self.closing_tag = re.compile(match_any(filter(is_tag, closers)))
        leads = (piece for form in (*forms, ENVELOPE) for piece in form.lead)
        self.opening_tag = re.compile(match_any(filter(_TAG.fullmatch, leads)))
        self.starts: dict[str, list[tuple[str, bool, Head]]] = {}
        """By their first characters, the words that may begin a call, and whether each is a tag."""
        marks = {"`", "<"} | {block.end[:1] for block in self.blocks}
        for head in self.heads:
            bare = ("{", "[") if head.form.syntax == "envelope" else ()
            for piece in (*head.form.lead, *bare):
                word = piece.split()[0].partition(WORD)[0]
                tagged = is_tag(word) and not word[0].isalnum()
                marks |= {word[0]} if tagged else set()
                for prefix in list_prefixes(word) if word else ():
                    self.starts.setdefault(prefix, []).append((word, tagged, head))
        self.next_stop = re.compile(
            r"(?P<boundary>(?:(?<=[\n.!?:。！？：])|(?<=[\n.!?:] )|(?<=think>))\S)"
            f"|[{re.escape(''.join(sorted(marks)))}]"
        )
        """Finds where a line or a sentence begins, and what may begin a tag or code."""


@lru_cache(maxsize=64)
def compile_grammar(dialect: Dialect | None) -> Grammar:
    """It takes some milliseconds the first time."""
    return Grammar(dialect or Dialect(), COMMON)


def _build_head(form: Form) -> str:
    lead = f"(?>{match_any(form.lead)}{_GAP})"
    if form.syntax == "envelope":
        tag = match_any(filter(is_tag, form.lead))
        listed = rf"(?:\[{_GAP})?\{{{_GAP}"
        return (
            rf"(?|{lead}{{0,8}}{tag}{_GAP}{lead}{{0,4}}(?P<body>{listed}|\[{_GAP}\])"
            rf"|{lead}{{0,8}}(?P<body>{listed}{_build_bare_envelope(form)}))"
        )
    body = {
        "object": r"\{",
        "keywords": rf"\({_GAP}(?:[){{\"'\[]|-?\d|(?i:true|false)\)|[\w-]{{1,128}} ?=)",
        # `<tool_call> and </tool_call>` is no call of a tool `and`.
        "tags": rf"{build_pattern(form.key_start)}|(?<!\w ){match_any(form.closers[:1])}",
    }[form.syntax]
    gap = "" if form.syntax == "keywords" and not form.link else _GAP
    link = f"(?:{_GAP}{match_any(form.link)}){{0,8}}?{gap}"
    return f"{lead}{{0,16}}{_NAME}{link}(?P<body>{body})"


def _build_bare_envelope(form: Form) -> str:
    """Match enough of an object to tell it from an answer in JSON."""
    if not form.name_keys:
        return rf"[\"']{_NAME}[\"']{_GAP}:{_GAP}\{{"

    def match_key(*keys: str) -> str:
        return rf"[\"']{match_any(keys)}[\"']{_GAP}:{_GAP}"

    scalar = rf"(?:[\"'][^\"'\n]{{0,128}}[\"']|\d{{1,9}}){_GAP},{_GAP}"
    others = f"(?:{match_key(*form.other_keys)}{scalar}){{0,3}}"
    named = f"{match_key(*form.name_keys)}{scalar}{others}{match_key(*form.argument_keys)}"
    return rf"{others}(?:{named}|{match_key(form.argument_keys[0], 'function')}\{{)"
